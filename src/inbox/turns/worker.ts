import { WarnOnce } from '../../base/async/background.js'
import type { Cancel } from '../../base/async/clock.js'
import { FormatError } from '../../errors.js'
import type { Agent, InboxContext } from '../context.js'
import { addToIndex, checkIndexEntry } from '../sessions/attention.js'
import { dueAt, dueInMs, type Session, WORK_LIST } from '../sessions/session.js'
import { pruneOldTurns } from '../sessions/upkeep.js'
import { Deliveries } from './deliveries.js'
import { holdPlan, planTurn, resumePlan } from './planner.js'
import { TurnRun } from './turn.js'

/** Wakes from this process need no poll. It finds other instances' events, ended back-offs and dead workers' turns. */
const POLL_MS = 100
/** A poll that has had no answer for this long no longer holds up the next. */
const POLL_PATIENCE_MS = 5000
/** Further wake-ups are dropped. The next poll finds those sessions in the store's due list. */
const MAX_WOKEN = 10_000
const MAX_TIMERS = 10_000
const UNREADABLE_PAUSE_MS = 60_000

/** Does the jobs that are due, in many sessions at once. Any number of workers may share a store. */
export class Worker {
  readonly #context: InboxContext
  readonly #agent: Agent
  /** The sessions that wait for a visit. Each is in it once, however often it is woken. */
  readonly #woken = new Set<string>()
  /** When sessions are next due, by the monotonic clock. A store's due list is late after its own clock was set back. */
  readonly #timers = new Map<string, number>()
  /** The sessions whose turn this worker is running. */
  readonly #running = new Set<string>()
  readonly #deliveries: Deliveries
  #visits = 0
  #cancel: Cancel
  #polledAt: number | undefined
  /** Whether the last poll filled its page. */
  #behind = false
  #stopped = false
  readonly #failing: WarnOnce

  constructor(context: InboxContext, agent: Agent) {
    this.#context = context
    this.#agent = agent
    this.#deliveries = new Deliveries(context, (id, work) => void this.#finish(id, work))
    this.#failing = new WarnOnce(context.warn, 'The inbox worker will try again')
    this.#cancel = context.clock.after(0, () => this.#tick())
  }

  get busy(): boolean {
    return this.#visits > 0 || this.#deliveries.busy
  }

  wake(id: string): void {
    if (this.#woken.size < MAX_WOKEN) this.#woken.add(id)
    this.#pump()
  }

  /** Starts nothing more. */
  stop(): void {
    this.#stopped = true
    this.#deliveries.stop()
    this.#cancel()
  }

  #tick(): void {
    const { clock } = this.#context
    this.#cancel = clock.after(POLL_MS, () => this.#tick())
    const now = clock.monotonic()
    for (const [id, at] of this.#timers) if (at <= now && this.#timers.delete(id)) this.wake(id)
    void this.#poll()
  }

  async #poll(): Promise<void> {
    const { clock, sessions, settings } = this.#context
    if (this.#stopped || (this.#polledAt !== undefined && clock.monotonic() - this.#polledAt < POLL_PATIENCE_MS)) return
    this.#polledAt = clock.monotonic()
    try {
      const limit = settings.concurrency * 4
      const ids = await sessions.records.store.due(WORK_LIST, limit)
      this.#behind = ids.length >= limit
      // Every instance gets the same page. Each starts at another place in it, so that they seldom race.
      const start = clock.now() % (ids.length || 1)
      for (const id of [...ids.slice(start), ...ids.slice(0, start)]) {
        if (this.#woken.has(id)) continue
        sessions.uncache(id)
        this.#woken.add(id)
      }
      this.#pump()
    } catch (error) {
      this.#warn(error)
    }
    this.#polledAt = undefined
  }

  #pump(): void {
    for (const id of this.#woken) {
      if (this.#stopped || this.#visits >= this.#context.settings.concurrency) return
      this.#woken.delete(id)
      void this.#visit(id)
    }
  }

  async #visit(id: string): Promise<void> {
    const { sessions } = this.#context
    this.#visits++
    try {
      const session = (await (sessions.cached(id) ?? sessions.read(id)))?.session
      if (session) await this.#doJobs(id, session)
    } catch (error) {
      await this.#failed(id, error)
    }
    this.#visits--
    this.#pump()
  }

  async #doJobs(id: string, session: Session): Promise<void> {
    const context = this.#context
    const now = context.clock.now()
    const waitMs = dueInMs(session, now)
    if (waitMs && this.#timers.size < MAX_TIMERS) this.#timers.set(id, context.clock.monotonic() + waitMs)
    else this.#timers.delete(id)

    const jobs: Promise<unknown>[] = []
    if (dueAt(session, 'deliver') <= now) jobs.push(this.#deliveries.take(id, session))
    if (session.unlisted) jobs.push(this.#finish(id, addToIndex(context.sessions, id, session)))
    if (dueAt(session, 'turn') <= now) {
      if (!this.#running.has(id)) {
        this.#running.add(id)
        jobs.push(
          this.#finish(
            id,
            this.#turn(id, session).finally(() => this.#running.delete(id)),
          ),
        )
      } else if (session.plan) {
        // This worker's own turn has outlasted its hold.
        jobs.push(holdPlan(context, id, session.plan))
      }
    }
    await Promise.all(jobs.map((job) => job.catch((error: unknown) => this.#failed(id, error))))
  }

  /** When a job has ended, its session goes to the back of the line, so that a busy one takes turns with the others. */
  async #finish(id: string, job: Promise<void>): Promise<void> {
    try {
      await job
    } catch (error) {
      return this.#failed(id, error)
    }
    this.#failing.withdraw()
    if (this.#behind && this.#woken.size === 0) void this.#poll()
    this.wake(id)
  }

  async #turn(id: string, session: Session): Promise<void> {
    const context = this.#context
    const turn = await (session.plan ? resumePlan(context, id, session.plan) : planTurn(context, id, session))
    if (!turn) return
    const startedAt = context.clock.monotonic()
    await new TurnRun(context, this.#agent, turn).run()
    // Another worker may have parked a turn that outlasted its hold, and its answer has ended that.
    if (context.clock.monotonic() - startedAt >= context.engine.leaseMs) await checkIndexEntry(context.sessions, id)
    await pruneOldTurns(context, id)
  }

  /** The session stays due, so a later poll tries again. */
  async #failed(id: string, error: unknown): Promise<void> {
    this.#warn(error)
    if (!(error instanceof FormatError)) return
    await this.#context.sessions.postpone(id, UNREADABLE_PAUSE_MS).catch((cause: unknown) => this.#warn(cause))
  }

  #warn(error: unknown): void {
    if (!this.#stopped) this.#failing.raise(error)
  }
}
