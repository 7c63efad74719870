import { sleep } from '../../base/async/clock.js'
import { DAY_MS } from '../../base/units.js'
import type { Verdict, Whole } from '../../engine/answer.js'
import type { AdmissionContext } from '../../engine/duplicates/admission.js'
import { stillRunning } from '../../engine/duplicates/refusals.js'
import { identityOf } from '../../engine/owner/claim.js'
import { changeTo, doubtLifetimeMs, type RecordChange } from '../../engine/record/change.js'
import { decodeRecord } from '../../engine/record/codec.js'
import { recordId } from '../../engine/record/identity.js'
import { mismatch } from '../../engine/record/mismatch.js'
import { type Attempt, type ClaimIdentity, type OperationPolicy, running } from '../../engine/record/record.js'
import { answerName } from '../../engine/streams/segments.js'
import { OncewardError, refuse } from '../../errors.js'
import type { Head, Swapped } from '../../store/contract.js'
import { LOCKED_POLL_MS, RecordLocked } from '../../store/locked.js'
import { newStamp } from '../../store/stamp.js'
import { completing, type Encounter } from '../leaseless.js'

/** So that a step that is settled on the last day of its doubt can still be followed by the others. */
const RESUME_MARGIN_MS = 7 * DAY_MS

/** How long after its start a whole can be resumed. Until it has finished, its steps are kept as long. */
export function resumableMs(policy: OperationPolicy): number {
  return doubtLifetimeMs(policy) + RESUME_MARGIN_MS
}

/**
 * The record of one key of `once.steps`. While unfinished it binds the key to its input and caller, and belongs to no
 * process: any caller may go on with it at once, since each step has a claim of its own.
 */
export class WholeRecord {
  readonly kind = 'unfinished'
  /** Its `owner` is part of each step's key, so a key that is new again has new steps. */
  readonly identity: ClaimIdentity
  readonly #context: AdmissionContext
  readonly #attempt: Attempt
  readonly #stamp: string
  #seenAt: number

  private constructor(context: AdmissionContext, attempt: Attempt, identity: ClaimIdentity, stamp: string) {
    this.#context = context
    this.#attempt = attempt
    this.identity = identity
    this.#stamp = stamp
    this.#seenAt = context.clock.monotonic()
  }

  /** Starts the whole, or takes up an unfinished one, or gives what a duplicate gets. */
  static async open(context: AdmissionContext, attempt: Attempt, encounter: Encounter): Promise<WholeRecord | Verdict> {
    const { budget, deployment, records } = context
    const { hash, policy, tenant } = attempt
    // Steps pay for themselves. A tenant past its limit must still leave no record of a whole that cannot start.
    const limited = budget?.exhausted(tenant) === true
    let head: Head | undefined = limited ? await records.read(recordId(hash)) : undefined
    for (;;) {
      const unfinished = unfinishedIn(head)
      if (head && unfinished) {
        const refusal = mismatch(unfinished, attempt, deployment)
        return refusal ? { ...refusal, operation: hash } : new WholeRecord(context, attempt, unfinished, head.stamp)
      }
      const met = head ? await encounter.meet(head) : ({ kind: 'claim', fenced: false } as const)
      if (!met) {
        head = await records.read(recordId(hash))
        continue
      }
      if (met.kind !== 'claim') return met
      const refusal = limited && (await budget.spend(tenant))
      if (refusal) return refusal
      if (limited) budget.refund(tenant)

      const identity = identityOf(context, attempt, met.fenced)
      const ttlMs = resumableMs(policy)
      const record = { resumable: true, ...running(identity, ttlMs) }
      const start = changeTo(hash, head?.stamp, record, { clear: head !== undefined })
      const result = await swapUnlessLocked(context, { ...start, ttlMs, dueInMs: undefined })
      if (!result && encounter.leftMs <= 0) return stillRunning(attempt)
      if (!result) await sleep(context.clock, LOCKED_POLL_MS)
      else if (result.kind === 'conflict') head = result.head
      else return new WholeRecord(context, attempt, identity, start.stamp)
    }
  }

  /**
   * Throws if another caller may have finished the whole so long ago that its steps have expired. A slow caller would
   * otherwise run them again.
   */
  async confirm(): Promise<void> {
    const { clock, records } = this.#context
    const operation = this.#attempt.hash
    const now = clock.monotonic()
    if (now - this.#seenAt < this.identity.ttlMs / 2) return
    const head = await records.read(recordId(operation)).catch((cause: unknown) => {
      throw new OncewardError(refuse('store_unavailable', { operation, cause }))
    })
    const detail = 'Another caller has finished these steps meanwhile. Retry with the same key to get the outcome.'
    if (!head) throw new OncewardError(refuse('key_expired', { operation }))
    if (head.stamp !== this.#stamp) throw new OncewardError(refuse('in_progress', { detail, operation }))
    this.#seenAt = now
  }

  /** Stores the answer. Resolves to `undefined` when the caller may have it, or else to what it gets instead. */
  async complete(answer: Whole, runMs: number): Promise<Verdict | undefined> {
    const context = this.#context
    const attempt = this.#attempt
    // Two callers may finish together, and each one's segments need a name of their own.
    const identity = { ...this.identity, owner: newStamp() }
    const { change, storedBytes } = await completing(context, attempt.hash, this.#stamp, identity, answer)
    const result = await context.records.swap(change)
    if (result.kind !== 'conflict') {
      context.watcher.publish(change)
      context.observe({ kind: 'completed', attempt, status: answer.meta.status, runMs, storedBytes })
      return undefined
    }
    if (result.head && decodeRecord(result.head.value).state === 'completed') return context.join(attempt)
    const detail = 'The steps ran, but their key was erased meanwhile, so their outcome is not stored.'
    return refuse('key_expired', { detail, operation: attempt.hash })
  }

  /** Makes a step of the finished whole expire with it. If this fails, the step only stays longer. */
  async shorten(step: string, known: Head | undefined): Promise<void> {
    const { holdMs, records, segments } = this.#context
    const ttlMs = this.identity.ttlMs + this.identity.graceMs
    let large: string | undefined
    const shortened = (head: Head | undefined): RecordChange | undefined => {
      const record = head && decodeRecord(head.value)
      if (record?.state !== 'completed') return undefined
      if (record.envelope.body.kind === 'segments') large = answerName(step, record.identity.owner)
      return changeTo(step, undefined, { ...record, identity: { ...record.identity, ttlMs } }, { holdMs })
    }
    await records.update(recordId(step), shortened, known)
    if (large) await segments.expireIn(large, ttlMs + holdMs)
  }
}

function unfinishedIn(head: Head | undefined): ClaimIdentity | undefined {
  const record = head && decodeRecord(head.value)
  return record?.state === 'running' && record.resumable ? record.identity : undefined
}

async function swapUnlessLocked({ records }: AdmissionContext, change: RecordChange): Promise<Swapped | undefined> {
  try {
    return await records.swap(change)
  } catch (error) {
    if (error instanceof RecordLocked) return undefined
    throw error
  }
}
