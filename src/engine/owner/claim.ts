import { messageOf, OncewardError, RETRY_AFTER_MS, type Refusal, refuse } from '../../errors.js'
import type { Head } from '../../store/contract.js'
import { newStamp } from '../../store/stamp.js'
import type { Stream, Verdict } from '../answer.js'
import type { EngineContext } from '../context.js'
import { doubtReasonOf } from '../doubt.js'
import { NO_DESCRIPTION } from '../record/description.js'
import {
  type Attempt,
  type ClaimIdentity,
  type DoubtReason,
  inDoubt,
  type Meta,
  NO_TARGET,
  type OperationRecord,
  RECORD_VERSION,
} from '../record/record.js'
import type { Compensation } from '../recovery/compensation.js'
import type { Reconciling } from '../settle/reconciling.js'
import { Capture } from '../streams/capture.js'
import { type Captured, capturedWhole, commit, completionOf } from './commit.js'
import { writeFenced } from './fence.js'
import type { Lease } from './lease.js'

export interface ClaimContext extends EngineContext {
  readonly deployment: string
  readonly compensation: Compensation
  readonly reconciling: Reconciling
  readonly join: (attempt: Attempt) => Promise<Verdict>
}

/** What a new claim keeps of its attempt. */
export function identityOf({ clock, deployment }: ClaimContext, attempt: Attempt, fenced: boolean): ClaimIdentity {
  const { tenant, caller, fingerprint, target = NO_TARGET, policy } = attempt
  const { route, schemaVersion, ttlMs, graceMs, doubtMs } = policy
  return {
    owner: newStamp(),
    route,
    tenant,
    schemaVersion,
    caller,
    fingerprint,
    startedAt: clock.now(),
    ttlMs,
    graceMs,
    fenced,
    redacted: false,
    version: RECORD_VERSION,
    target,
    description: attempt.describe?.() ?? NO_DESCRIPTION,
    deployment,
    doubtMs,
  }
}

/** The right to run an operation, once. `execute` runs the work and ends the claim; none of the endings rejects. */
export class Claim {
  readonly kind = 'claimed'
  readonly attempt: Attempt
  readonly #context: ClaimContext
  readonly #lease: Lease

  constructor(context: ClaimContext, attempt: Attempt, lease: Lease) {
    this.#context = context
    this.attempt = attempt
    this.#lease = lease
  }

  /** Aborts when the lease is lost. The holder may still complete: a late answer settles the doubt. */
  get signal(): AbortSignal {
    return this.#lease.signal
  }

  /** The record as this claim left it, once it has ended. */
  get written(): Head | undefined {
    return this.#lease.last
  }

  /** Stores the answer. Resolves to `undefined` when the caller may have it, or else to what it gets instead. */
  async complete(meta: Meta, body: Buffer): Promise<Verdict | undefined> {
    const result = await this.#commit(meta, capturedWhole(this.#context, body))
    if (result === 'durable') return undefined
    // One answer per key: a superseded owner's caller is a duplicate like any other.
    return result === 'superseded' ? this.#context.join(this.attempt) : result
  }

  /**
   * Stores an answer as it arrives, whether or not anybody reads it, and gives the first caller's view of it.
   * The caller must start to iterate that view, and may leave at any point. A source that throws means in doubt.
   */
  stream(source: Stream): AsyncIterable<Buffer> {
    this.#lease.isStreaming = true
    const capture = new Capture(this.#context, this.#lease, source)
    this.#capture(capture, source.meta).catch((error: unknown) =>
      this.#context.warn(`Segments of operation ${this.attempt.hash} stay until they expire: ${messageOf(error)}`),
    )
    return capture.read()
  }

  /** Frees the key. Only for work that provably had no effect. */
  async release(): Promise<void> {
    await this.#settle('released', (identity) => ({ state: 'released', identity }))
    this.#context.observe({ kind: 'released', attempt: this.attempt })
  }

  /** Records that the work may have run. Resolves to the refusal for the caller. */
  async abandon(reason: DoubtReason, cause?: unknown): Promise<Refusal> {
    await this.#settle('in-doubt', (identity) => inDoubt(identity, reason, this.#lease.elapsedMs))
    this.#context.reconciling.remember(this.attempt)
    this.#context.observe({ kind: 'in-doubt', attempt: this.attempt, reason })
    return refuse('outcome_unknown', { operation: this.attempt.hash, cause })
  }

  async #capture(capture: Capture, meta: Meta): Promise<void> {
    try {
      await capture.drain()
    } catch (error) {
      return capture.finish(
        new OncewardError(await this.abandon(doubtReasonOf(error) ?? 'connection_broken', error)),
        true,
      )
    }
    const result = await capture.store((captured) => this.#commit(meta, captured))
    if (result === 'durable') return capture.finish(result, false)
    const refusal = result === 'superseded' ? refuse('outcome_unknown', { operation: this.attempt.hash }) : result
    return capture.finish(new OncewardError(refusal), result === 'superseded')
  }

  async #commit(meta: Meta, captured: Captured): Promise<'durable' | 'superseded' | Refusal> {
    const { compensation, observe } = this.#context
    const { attempt } = this
    const lease = this.#lease
    const completion = completionOf(this.#context, meta, captured, attempt.timeZone)
    const runMs = lease.elapsedMs
    let storedBytes: number | undefined
    try {
      storedBytes = await commit(this.#context, lease, completion, lease.hasChunks)
    } catch (cause) {
      if (!(await compensation.keep({ hash: attempt.hash, identity: lease.identity, completion }))) {
        const detail = 'The operation ran, but its answer could not be stored yet. Retry with the same key.'
        return refuse('store_unavailable', { detail, operation: attempt.hash, retryAfterMs: RETRY_AFTER_MS, cause })
      }
      observe({ kind: 'journaled', attempt })
      storedBytes = captured.rest?.length ?? 0
    } finally {
      lease.end()
    }
    if (storedBytes === undefined) {
      observe({ kind: 'superseded', attempt })
      return 'superseded'
    }
    observe({ kind: 'completed', attempt, status: meta.status, runMs, storedBytes: storedBytes + captured.savedBytes })
    return 'durable'
  }

  async #settle(label: 'released' | 'in-doubt', next: (identity: ClaimIdentity) => OperationRecord): Promise<void> {
    const lease = this.#lease
    const write = (): Promise<unknown> => writeFenced(this.#context, lease, next, { label, clear: lease.hasChunks })
    lease.stop()
    await write().catch(() => this.#context.pendingWrites.add(lease.hash, write, { ran: label !== 'released' }))
    lease.end()
  }
}
