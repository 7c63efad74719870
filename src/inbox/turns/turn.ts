import { within } from '../../base/async/deadline.js'
import { type Answer, readBody } from '../../engine/answer.js'
import { doubtReasonOf } from '../../engine/doubt.js'
import { type Ending, execute } from '../../engine/execute.js'
import type { Claim } from '../../engine/owner/claim.js'
import { type Description, describe } from '../../engine/record/description.js'
import type { Attempt } from '../../engine/record/record.js'
import { isRefusal, messageOf, type Refusal } from '../../errors.js'
import { newStamp } from '../../store/stamp.js'
import { type Agent, addressOf, backoffMs, type InboxContext, type TurnOutcome } from '../context.js'
import { MISSING_PART, openEvent } from '../intake/parts.js'
import { MAX_REPLY_CHARS } from '../limits.js'
import { operationOf, TURN_ROUTE } from '../sessions/session.js'
import {
  appendTurn,
  deadLetter,
  isAt,
  isolateRejection,
  nextAttempt,
  type Planned,
  park,
  revisePlan,
  type Transition,
} from '../sessions/transitions.js'
import { sendable, sendableMessage } from './history.js'
import type { PlannedTurn } from './planner.js'
import { cut } from './prompt.js'

const MAX_REASON_CHARS = 500
const MAX_RETRY_AFTER_MS = 600_000
/** Long enough for the engine to find that an owner is dead. One that is alive finishes the turn itself. */
const JOIN_WAIT_MS = 3000
/** How an outcome is kept as an operation's answer. Any other status is a reply. */
const STATUS = { replied: 200, rejected: 422, unavailable: 503 } as const
const FREE: Ending = { kind: 'none' }

/** Takes one attempt at a planned turn through the engine, and writes its outcome to the session. */
export class TurnRun {
  readonly #context: InboxContext
  readonly #agent: Agent
  readonly #turn: PlannedTurn
  /** The call that the outcome is about. */
  #caller: string | undefined

  constructor(context: InboxContext, agent: Agent, turn: PlannedTurn) {
    this.#context = context
    this.#agent = agent
    this.#turn = turn
    this.#caller = turn.session.plan.call?.by
  }

  async run(): Promise<void> {
    const { engine } = this.#context
    const attempt = this.#attempt()
    // Once the session records a call, the operation is never claimed again, even if its record has expired.
    const admitted = await (this.#caller ? engine.join(attempt) : engine.begin(attempt))
    if (admitted.kind === 'claimed') return this.#perform(admitted)
    const outcome = isRefusal(admitted) ? this.#refused(admitted) : await outcomeOf(admitted.answer)
    if (outcome) await this.#settle(outcome)
  }

  #attempt(): Attempt {
    const { plan, tenant, sessionKey, nextTurn, ttlMs } = this.#turn.session
    // A claim whose owner died before its call was on record had no effect, and may be taken over.
    const onInDoubt = plan.call ? 'refuse' : 'retry'
    const policy = {
      route: TURN_ROUTE,
      schemaVersion: '1',
      ttlMs,
      graceMs: 0,
      doubtMs: 0,
      onInDoubt,
      waitMs: JOIN_WAIT_MS,
    } as const
    return {
      hash: operationOf(plan),
      tenant,
      caller: TURN_ROUTE,
      fingerprint: this.#turn.input.digest,
      policy,
      describe: (): Description => describe({ labels: ['session', sessionKey, 'turn', String(nextTurn)] }),
    }
  }

  #refused({ code, detail, retryAfterMs, cause }: Refusal): TurnOutcome | undefined {
    if (code === 'in_progress') return undefined
    if (code === 'store_unavailable') throw cause ?? new Error(detail)
    if (!this.#caller) return { kind: 'unavailable', reason: detail, retryAfterMs }
    return { kind: 'in-doubt', reason: 'The worker that called the agent stopped before it stored an answer.' }
  }

  async #perform(claim: Claim): Promise<void> {
    // Whatever becomes of the operation's record, this worker knows what its own call did, and tells the session.
    let outcome: TurnOutcome | undefined
    await execute(claim, async (): Promise<Ending> => {
      const own = await this.#callIfFirst()
      if (!own) return FREE
      // A freed key leaves no record of an outage. But if the session cannot be told, the operation must keep it.
      if (own.kind === 'unavailable')
        return this.#settle(own).then(
          () => FREE,
          () => endingOf(own),
        )
      outcome = own
      return endingOf(own)
    })
    if (outcome) await this.#settle(outcome)
  }

  /** `undefined` when another worker is the one that calls the agent. */
  async #callIfFirst(): Promise<TurnOutcome | undefined> {
    try {
      return (await this.#recordCall()) ? await this.#call() : undefined
    } catch (error) {
      return { kind: 'unavailable', reason: `The store failed before the agent was called: ${messageOf(error)}` }
    }
  }

  /** Resolves to whether this worker is the one that may call the agent. */
  async #recordCall(): Promise<boolean> {
    const { clock, sessions } = this.#context
    const { id, session: planned } = this.#turn
    const call = { by: newStamp(), at: clock.now() }
    this.#caller = call.by
    const { session } = await sessions.update(id, (now) =>
      isAt(now, planned.plan) && !now.plan.call ? revisePlan(now, { call }) : undefined,
    )
    return session?.plan?.call?.by === call.by
  }

  async #call(): Promise<TurnOutcome> {
    const { clock, settings } = this.#context
    const { session, input } = this.#turn
    const events = this.#turn.events.map(openEvent).map(({ mark: _, ...event }) => event)
    const [history, prompt] = [input.history.map(sendableMessage), sendable(input.prompt)]
    const request = { id: session.plan.id, turn: session.nextTurn, events, history, prompt, ...addressOf(session) }
    try {
      return bounded(await within(clock, settings.turnTimeoutMs, (signal) => this.#agent({ signal, ...request })))
    } catch (error) {
      return bounded({ kind: 'in-doubt', reason: messageOf(error), doubt: doubtReasonOf(error) })
    }
  }

  async #settle(outcome: TurnOutcome): Promise<void> {
    const { id, session: planned } = this.#turn
    const { before, session } = await this.#context.sessions.update(id, (now) =>
      isAt(now, planned.plan) ? this.#transition(now, outcome) : undefined,
    )
    if (before && session) this.#report(outcome, before as Planned, session.nextDead > before.nextDead)
  }

  #transition(session: Planned, outcome: TurnOutcome): Transition | undefined {
    const { id, input, events } = this.#turn
    const { plan } = session
    const now = this.#context.clock.now()
    // A late answer also ends a parking.
    if (outcome.kind === 'replied') return appendTurn(session, input, outcome.reply, now)
    // Another worker has called the agent, and this outcome is not about that call.
    if (plan.call && plan.call.by !== this.#caller) return undefined
    if (outcome.kind === 'in-doubt') return plan.parked ? undefined : park(session, outcome.reason)
    if (outcome.kind === 'unavailable') {
      const askedMs = Math.min(MAX_RETRY_AFTER_MS, outcome.retryAfterMs ?? 0)
      return nextAttempt(session, now + Math.max(askedMs, backoffMs(plan.attempt, id, now)), outcome.reason)
    }
    if (plan.events > 1 || input.history.length > 0) return isolateRejection(session, input)
    return deadLetter(session, events[0] ?? MISSING_PART, outcome.reason, now)
  }

  #report(outcome: TurnOutcome, before: Planned, deadLettered: boolean): void {
    const { clock, observe } = this.#context
    const { events, digest } = this.#turn.input
    const about = { turn: before.nextTurn, ...addressOf(before) }
    if (outcome.kind === 'replied') {
      const calledAt = before.plan.call?.at ?? clock.now()
      const lagMs = Math.max(0, calledAt - (events[0]?.receivedAt ?? calledAt))
      observe({ kind: 'turn', ...about, events: events.length, lagMs, identical: digest === before.lastDigest })
    } else if (outcome.kind !== 'rejected') {
      observe({ kind: outcome.kind === 'in-doubt' ? 'parked' : 'backed-off', ...about, reason: outcome.reason })
    } else if (deadLettered) observe({ kind: 'dead-lettered', ...about, reason: outcome.reason })
  }
}

function bounded(outcome: TurnOutcome): TurnOutcome {
  if (outcome.kind === 'replied') return { ...outcome, reply: cut(outcome.reply, MAX_REPLY_CHARS) }
  return { ...outcome, reason: outcome.reason.slice(0, MAX_REASON_CHARS) }
}

function endingOf(outcome: TurnOutcome): Ending {
  if (outcome.kind === 'in-doubt') return { kind: 'unknown', reason: outcome.doubt ?? 'failed' }
  const body = Buffer.from(outcome.kind === 'replied' ? outcome.reply : outcome.reason)
  return { kind: 'done', answer: { kind: 'whole', meta: { status: STATUS[outcome.kind], headers: [] }, body } }
}

async function outcomeOf(answer: Answer): Promise<TurnOutcome> {
  const text = (await readBody(answer)).toString()
  const { status } = answer.meta
  if (status === STATUS.rejected) return { kind: 'rejected', reason: text }
  return status === STATUS.unavailable
    ? { kind: 'unavailable', reason: text }
    : bounded({ kind: 'replied', reply: text })
}
