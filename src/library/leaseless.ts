// What transactions and the whole of several steps share. Neither holds a lease, so each writes its own record.
import type { Verdict, Whole } from '../engine/answer.js'
import type { AdmissionContext } from '../engine/duplicates/admission.js'
import { refusalFor, stillRunning } from '../engine/duplicates/refusals.js'
import { openAnswer } from '../engine/duplicates/replay.js'
import { capturedWhole, completionOf, envelopeOf } from '../engine/owner/commit.js'
import { changeTo, type RecordChange } from '../engine/record/change.js'
import { decodeRecord } from '../engine/record/codec.js'
import { decide } from '../engine/record/decide.js'
import type { Attempt, ClaimIdentity } from '../engine/record/record.js'
import { type Refusal, refuse } from '../errors.js'
import type { Head } from '../store/contract.js'
import type { Outcome } from './outcome.js'
import { replay } from './run.js'

/** The key may be claimed. `fenced` is carried into the claim. */
export interface Free {
  readonly kind: 'claim'
  readonly fenced: boolean
}

/** The write that keeps `answer`, in the place of the record with the stamp `expect`. */
export async function completing(
  context: AdmissionContext,
  hash: string,
  expect: string | undefined,
  identity: ClaimIdentity,
  { meta, body }: Whole,
): Promise<{ change: RecordChange; storedBytes: number }> {
  const completion = completionOf(context, meta, capturedWhole(context, body))
  const { envelope, storedBytes } = await envelopeOf(context, { hash, identity }, completion)
  const extras = { label: 'completed', holdMs: context.holdMs }
  return { change: changeTo(hash, expect, { state: 'completed', identity, envelope }, extras), storedBytes }
}

/** One attempt's dealings with the records that it finds under its key. */
export class Encounter {
  readonly #context: AdmissionContext
  readonly #attempt: Attempt
  readonly #startedAt: number
  #awaitedStamp: string | undefined

  constructor(context: AdmissionContext, attempt: Attempt) {
    this.#context = context
    this.#attempt = attempt
    this.#startedAt = context.clock.monotonic()
  }

  get elapsedMs(): number {
    return this.#context.clock.monotonic() - this.#startedAt
  }

  /** What is left of the attempt's `wait`. */
  get leftMs(): number {
    return this.#attempt.policy.waitMs - this.elapsedMs
  }

  /** What the attempt gets from the record in `head`, or `undefined` when it has waited and must look again. */
  async meet(head: Head): Promise<Free | Verdict | undefined> {
    const { archive, deployment, segments, join } = this.#context
    const attempt = this.#attempt
    const operation = attempt.hash
    const record = decodeRecord(head.value)
    const decision = decide(record, head.ageMs, attempt, deployment)
    switch (decision.kind) {
      case 'refused':
        return { ...decision, operation }
      case 'replay':
        return { kind: 'replay', answer: await openAnswer(segments, operation, decision.record) }
      case 'doubt':
        return refuse('outcome_unknown', { operation })
      case 'wait': {
        if (this.#awaitedStamp === head.stamp) return stillRunning(attempt)
        this.#awaitedStamp = head.stamp
        const verdict = await join(attempt)
        // That is also what `join` says of a key that has been freed.
        return verdict.kind === 'refused' && verdict.code === 'outcome_unknown' ? undefined : verdict
      }
      default:
        if (record.state === 'completed') await archive?.keep(operation, record)
        return { kind: 'claim', fenced: decision.fenced }
    }
  }

  refusalFor(cause: unknown): Refusal {
    return refusalFor(this.#context, this.#attempt, cause)
  }

  /** Counts a verdict, and gives its outcome. A refusal is thrown. */
  conclude(verdict: Verdict): Promise<Outcome> {
    const attempt = this.#attempt
    this.#context.observe(
      verdict.kind === 'refused'
        ? { kind: 'refused', attempt, refusal: verdict }
        : { kind: 'replayed', attempt, claimMs: this.elapsedMs },
    )
    return replay(verdict, attempt.hash)
  }
}
