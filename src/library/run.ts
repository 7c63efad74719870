import { readBody, type Verdict } from '../engine/answer.js'
import { doubtReasonOf } from '../engine/doubt.js'
import type { Engine } from '../engine/engine.js'
import { type Effect, type Ending, execute } from '../engine/execute.js'
import type { Claim } from '../engine/owner/claim.js'
import type { Attempt } from '../engine/record/record.js'
import { FormatError, OncewardError, refuse } from '../errors.js'
import type { Head } from '../store/contract.js'
import type { Call } from './call.js'
import { type Enclosing, isUnsettled, watching } from './nesting.js'
import { answerOf, type Outcome, outcomeOf, UnstorableValueError } from './outcome.js'

/** What the function of `once.run` is given. */
export interface Operation {
  /** The same on every attempt. Pass it on as the idempotency key of the services that the function calls. */
  readonly hash: string
  /** Aborts when the lease is lost, and duplicates are being told that the outcome is unknown. */
  readonly signal: AbortSignal
  /** Says that there has been no effect. What the function then returns or throws is not kept, and the key is free. */
  readonly nothingHappened: () => void
  /** Says that there may have been an effect. What the function then returns or throws is not kept, and the key is in doubt. */
  readonly outcomeUnknown: () => void
}

/** Runs `work` if the attempt claims its key, and otherwise gives the first outcome. A refusal is thrown. */
export async function runOnce(
  engine: Engine,
  attempt: Attempt,
  work: (operation: Operation) => unknown,
  release?: Call['release'],
  onWritten?: (head: Head) => void,
): Promise<Outcome> {
  const admitted = await engine.begin(attempt)
  const ended =
    admitted.kind === 'claimed'
      ? await execute(admitted, () => perform(new Running(admitted), work, release))
      : admitted
  if (onWritten && admitted.kind === 'claimed' && admitted.written) onWritten(admitted.written)
  return 'outcome' in ended ? ended.outcome : replay(ended, attempt.hash)
}

class Running implements Operation, Enclosing {
  readonly hash: string
  readonly mayRunAgain: boolean
  hasUnsettledCall = false
  /** What the function has said of its effect. Its last word counts. */
  declared: Effect | undefined
  readonly nothingHappened = (): void => {
    this.declared = 'none'
  }
  readonly outcomeUnknown = (): void => {
    this.declared = 'unknown'
  }
  readonly #claim: Claim

  constructor(claim: Claim) {
    this.hash = claim.attempt.hash
    this.mayRunAgain = claim.attempt.policy.onInDoubt === 'retry'
    this.#claim = claim
  }

  get signal(): AbortSignal {
    return this.#claim.signal
  }
}

/** `outcome` is what the first caller gets. */
async function perform(
  operation: Running,
  work: (operation: Operation) => unknown,
  release: Call['release'],
): Promise<Ending & { outcome: Outcome }> {
  let outcome: Outcome
  try {
    const value = operation.mayRunAgain ? watching(operation, () => work(operation)) : work(operation)
    outcome = { threw: false, value: await value }
  } catch (error) {
    outcome = { threw: true, value: error }
  }
  const ending = unsettledEnding(operation, outcome, release)
  if (ending) return { ...ending, outcome: { ...(outcome.threw ? outcome : asStored(outcome)), unsettled: true } }

  const answer = answerOf(outcome)
  if (answer.unstorable !== undefined) {
    const value = new UnstorableValueError(answer.unstorable, operation.hash, outcome.value)
    return { kind: 'done', answer, outcome: { threw: true, value } }
  }
  return { kind: 'done', answer, outcome: outcome.threw ? outcome : { threw: false, value: answer.value } }
}

/** How the key ends if the outcome is not to be stored. */
function unsettledEnding(operation: Running, { threw, value }: Outcome, release: Call['release']): Ending | undefined {
  if (operation.declared)
    return operation.declared === 'none' ? { kind: 'none' } : { kind: 'unknown', reason: 'reported' }
  if (!threw) return undefined
  if (release && releases(release, value)) return { kind: 'none' }
  // An inner call stored nothing, so this one is half done. It may have had effects of its own before that.
  if (operation.hasUnsettledCall || isUnsettled(value)) {
    return operation.mayRunAgain ? { kind: 'none' } : { kind: 'unknown', reason: doubtReasonOf(value) ?? 'failed' }
  }
  const reason = doubtReasonOf(value)
  return reason && { kind: 'unknown', reason }
}

/** Only `true` frees a key: the promise of an async function does not, nor does a test that itself throws. */
function releases(release: NonNullable<Call['release']>, error: unknown): boolean {
  try {
    return release(error) === true
  } catch {
    return false
  }
}

/** A value that is not kept still takes its stored form, so that its type is the same either way. */
export function asStored(outcome: Outcome): Outcome {
  const answer = answerOf(outcome)
  return answer.unstorable === undefined ? { threw: false, value: answer.value } : outcome
}

/** The outcome in a duplicate's verdict. A refusal is thrown. */
export async function replay(verdict: Verdict, operation: string): Promise<Outcome> {
  if (verdict.kind === 'refused') throw new OncewardError(verdict)
  const { answer } = verdict
  try {
    const whole = answer.kind === 'whole' ? answer : { ...answer, kind: 'whole' as const, body: await readBody(answer) }
    return outcomeOf(whole, operation)
  } catch (cause) {
    if (cause instanceof OncewardError) throw cause
    if (!(cause instanceof FormatError)) throw new OncewardError(refuse('store_unavailable', { operation, cause }))
    const detail = `${cause.message} The operation is not run again.`
    throw new OncewardError(refuse('body_unavailable', { detail, operation, cause }))
  }
}
