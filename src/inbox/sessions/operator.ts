import { recordId } from '../../engine/record/identity.js'
import type { Resolution } from '../../engine/record/record.js'
import { summarize } from '../../engine/settle/lookup.js'
import { Operator } from '../../engine/settle/operator.js'
import { OperatorError, StaleError } from '../../engine/settle/resolution.js'
import { Segments } from '../../engine/streams/segments.js'
import { ifReadable, unlessUnreadable } from '../../errors.js'
import { removal } from '../../store/records.js'
import { DEAD_LETTER, deadPart, MISSING_PART, openEvent, PLAN_PART, TURN_INPUT } from '../intake/parts.js'
import { MAX_REPLY_CHARS } from '../limits.js'
import { cut } from '../turns/prompt.js'
import { checkIndexEntry } from './attention.js'
import { type Address, deadOf, operationOf, type Plan, type Session, sessionId, WORK_LIST } from './session.js'
import type { Sessions, Snapshot } from './sessions.js'
import { summarizeSession } from './summary.js'
import {
  appendTurn,
  enqueue,
  isAt,
  nextAttempt,
  type Planned,
  removeDeadLetter,
  revisePlan,
  type Transition,
} from './transitions.js'

/** What a `retry` or a `skip` acted on. */
export interface Settled {
  /** The number of the parked turn, if there was one. */
  readonly turn?: number | undefined
  readonly deadLetters: number
}

/**
 * The session is no longer in the state that a `retry` or a `skip` was about. Nothing was done.
 *
 * @example
 * await inbox.skip(sessionKey, { attempt }).catch((error) => (error instanceof SessionChangedError ? reload() : report(error)))
 */
export class SessionChangedError extends StaleError {
  override readonly name: string = 'SessionChangedError'

  constructor({ sessionKey }: Address) {
    super(`Session ${sessionKey} has changed since you looked at it. Nothing was done: look at it again.`)
  }
}

/** The ways in which a person gets a session going again. Keys must be canonical. Refusals are `OperatorError`s. */
export class SessionOperator {
  readonly #sessions: Sessions

  constructor(sessions: Sessions) {
    this.#sessions = sessions
  }

  /**
   * Runs the parked turn again. With no parked turn, puts the dead letters at the back of the queue.
   * `attempt` is from the session's summary. With it, a session that has moved on is refused.
   */
  async retry(address: Address, attempt?: string): Promise<Settled> {
    const { session } = await this.#find(address, attempt)
    if (isParked(session)) return this.#retryTurn(session)
    return this.#takeDeadLetters(session, (now, event) => enqueue(now, [event]))
  }

  /** Closes the parked turn without a reply. With no parked turn, discards the dead letters. `attempt` is as for `retry`. */
  async skip(address: Address, attempt?: string): Promise<Settled> {
    const { session, parts } = await this.#find(address, attempt)
    if (isParked(session)) return this.#closeTurn(session, parts[0], undefined)
    return this.#takeDeadLetters(session, (now, event) => ({ session: now, drop: markOf(event) }))
  }

  /**
   * Settles a turn's operation and its session together. `not-run` is a retry. `ran` is a skip, or with an answer, that
   * answer's body becomes the turn's reply. `Directory.parkedTurns` gives the session of an operation.
   */
  async resolveTurn(address: Address, operation: string, resolution: Resolution): Promise<Settled> {
    const { session, parts } = await this.#find(address, undefined)
    if (!isParked(session) || operationOf(session.plan) !== operation) throw new SessionChangedError(address)
    if (resolution.outcome === 'not-run') return this.#retryTurn(session)
    const reply = resolution.answer?.body.toString()
    return this.#closeTurn(session, parts[0], reply ? cut(reply, MAX_REPLY_CHARS) : undefined)
  }

  /** Erases a session with its events, marks and turns. It is also the way out for a damaged one. */
  async forget(address: Address): Promise<void> {
    const id = sessionId(address)
    const { records } = this.#sessions
    if (!(await records.read(id))) throw missingSession(address)
    await records.update(id, (head) => head && removal(WORK_LIST))
    await checkIndexEntry(this.#sessions, id)
  }

  async #find(address: Address, attempt: string | undefined): Promise<Snapshot> {
    const found = await this.#sessions.read(sessionId(address), [PLAN_PART])
    if (!found) throw missingSession(address)
    const summary = summarizeSession(found.session)
    if (attempt !== undefined && attempt !== summary.attempt) throw new SessionChangedError(address)
    if (summary.attempt) return found
    throw new OperatorError(
      `Session ${address.sessionKey} is ${summary.state}: it has no parked turn and no dead letters.`,
    )
  }

  async #retryTurn(from: Planned): Promise<Settled> {
    const { records } = this.#sessions
    const hash = operationOf(from.plan)
    const head = await records.read(recordId(hash))
    const operation = head && summarize(hash, head, records.clock.now())
    // An answer that came late, or that may still come, is used. The agent is not asked twice for it.
    const answered = operation?.state === 'running' || operation?.envelope?.body === 'stored'
    const settled = await this.#unpark(from, (session) =>
      answered ? revisePlan(session, { parked: false, notBefore: 0, problem: undefined }) : nextAttempt(session, 0),
    )
    if (!answered) await this.#closeOperation(from.plan, 'not-run')
    return settled
  }

  async #closeTurn(from: Planned, part: Buffer | undefined, reply: string | undefined): Promise<Settled> {
    const { clock } = this.#sessions.records
    const input = TURN_INPUT.decode(part ?? MISSING_PART).fields
    const settled = await this.#unpark(from, (session) => appendTurn(session, input, reply, clock.now()))
    await this.#closeOperation(from.plan, 'ran')
    return settled
  }

  async #unpark(from: Planned, step: (session: Planned) => Transition): Promise<Settled> {
    const id = sessionId(from)
    const { before } = await this.#sessions.update(id, (session) =>
      isAt(session, from.plan) && session.plan.parked ? step(session) : undefined,
    )
    if (!before) throw new SessionChangedError(from)
    await checkIndexEntry(this.#sessions, id)
    return { turn: from.nextTurn, deadLetters: 0 }
  }

  /** So that `onceward keys list --state in-doubt` does not go on showing a turn that has been settled. */
  async #closeOperation(plan: Plan, outcome: 'ran' | 'not-run'): Promise<void> {
    const { records } = this.#sessions
    try {
      await new Operator(records, new Segments(records, undefined)).resolve(operationOf(plan), { outcome })
    } catch (error) {
      if (!(error instanceof OperatorError)) unlessUnreadable(error)
    }
  }

  /** Of two people who act at once, the one who takes the first letter takes them all. */
  async #takeDeadLetters(from: Session, step: (session: Session, event: Buffer) => Transition): Promise<Settled> {
    const id = sessionId(from)
    for (let number = from.firstDead; number < from.nextDead; number++) {
      const part = (await this.#sessions.read(id, [deadPart(number)]))?.parts[0]
      const { before } = await this.#sessions.update(id, (session) =>
        session.generation === from.generation && session.firstDead === number
          ? removeDeadLetter(step(session, DEAD_LETTER.decode(part ?? MISSING_PART).payload))
          : undefined,
      )
      if (!before && number === from.firstDead) throw new SessionChangedError(from)
    }
    await checkIndexEntry(this.#sessions, id)
    return { deadLetters: deadOf(from) }
  }
}

function isParked(session: Session): session is Planned {
  return session.plan?.parked === true
}

function markOf(event: Buffer): string[] {
  return ifReadable(() => [openEvent(event).mark]) ?? []
}

export function missingSession({ sessionKey }: Address): OperatorError {
  return new OperatorError(`There is no session ${sessionKey}. It may have expired, or belong to another tenant.`)
}
