import { sleep } from '../base/async/clock.js'
import type { Engine } from '../engine/engine.js'
import { isRefusal, refuse } from '../errors.js'
import {
  type Agent,
  DEFAULT_SETTINGS,
  type Deliver,
  type InboxContext,
  type InboxEvent,
  type Settings,
} from './context.js'
import { readEvent } from './intake/event.js'
import { type Ingested, Intake } from './intake/intake.js'
import { Directory } from './sessions/directory.js'
import { followTurns } from './sessions/follow.js'
import { SessionOperator } from './sessions/operator.js'
import type { Address } from './sessions/session.js'
import { Sessions } from './sessions/sessions.js'
import type { Turn } from './sessions/transcript.js'
import { History } from './turns/history.js'
import { Worker } from './turns/worker.js'

export interface InboxOptions extends Partial<Settings> {
  /** The inbox takes its store, its clock and its lease from it. */
  readonly engine: Engine
  /** Without one this instance only ingests, and leaves the turns to others. */
  readonly agent?: Agent | undefined
  readonly deliver?: Deliver | undefined
  /** Called on the hot path: it must be quick, and must not throw. */
  readonly observe?: ((event: InboxEvent) => void) | undefined
  readonly warn: (message: string) => void
}

/** Queues events durably, and gives each session's events to the agent in order, at most once. */
export class Inbox {
  readonly directory: Directory
  readonly operator: SessionOperator
  readonly #context: InboxContext
  readonly #intake: Intake
  readonly #worker: Worker | undefined
  #closed = false

  constructor({ engine, agent, deliver, observe = (): void => {}, warn, ...settings }: InboxOptions) {
    const sessions = new Sessions(engine.records)
    const { clock } = engine.records
    this.#context = {
      engine,
      clock,
      sessions,
      history: new History(sessions),
      settings: { ...DEFAULT_SETTINGS, ...settings },
      deliver,
      observe,
      warn,
    }
    this.#worker = agent && new Worker(this.#context, agent)
    this.#intake = new Intake(this.#context, (id) => this.#worker?.wake(id))
    this.directory = new Directory(sessions)
    this.operator = new SessionOperator(sessions)
  }

  /** Where a session key, as a sender or a person wrote it, leads. */
  address(tenant: string, sessionKey: string): Address {
    return { tenant, sessionKey: this.#context.settings.canonicalKey(sessionKey.trim()) }
  }

  /**
   * Checks and queues `{ event, payload }` or `{ event, payloadJSON }`. It never rejects. Calls for one session are
   * queued in the order in which they were made. After `store_unavailable` the event may or may not be queued.
   */
  ingest(tenant: string, event: unknown): Promise<Ingested> {
    if (this.#closed) return Promise.resolve(refuse('draining'))
    const arrival = readEvent(event, tenant, this.#context.settings, this.#context.clock.now())
    return isRefusal(arrival) ? Promise.resolve(arrival) : this.#intake.add(arrival)
  }

  /** See `followTurns`. It also ends when the inbox closes. */
  follow(address: Address, after: number, ended: () => boolean): AsyncGenerator<Turn | undefined> {
    return followTurns(this.#context.sessions, address, after, () => this.#closed || ended())
  }

  /** Starts no further turn. Events are still queued. */
  stopTurns(): void {
    this.#worker?.stop()
  }

  /** Resolves when the turns under way have finished and been stored. Close the engine after it. */
  async close(): Promise<void> {
    this.#closed = true
    this.stopTurns()
    while (this.#intake.busy || this.#worker?.busy) await sleep(this.#context.clock, 10)
  }
}
