import type { Clock } from '../base/async/clock.js'
import type { WorkQueue } from '../base/async/queue.js'
import type { Refusal } from '../errors.js'
import type { Records } from '../store/records.js'
import type { Watcher } from './duplicates/watcher.js'
import type { Attempt, Completed, DoubtReason } from './record/record.js'
import type { PendingWrites } from './recovery/pending-writes.js'
import type { Segments } from './streams/segments.js'

/** What came of asking a reconciler. Only the first two settle an operation. `too-early` is a `not-run` that does not count yet. */
export type Reconciled = 'ran' | 'not-run' | 'too-early' | 'unknown' | 'failed'

export type OperationEvent =
  /** `claimMs` is the time to the store's first word on the key. It leaves out any wait for the first answer. */
  | { readonly kind: 'claimed' | 'replayed'; readonly attempt: Attempt; readonly claimMs: number }
  | { readonly kind: 'refused'; readonly attempt: Attempt; readonly refusal: Refusal }
  | {
      readonly kind: 'completed'
      readonly attempt: Attempt
      readonly status: number
      readonly runMs: number
      /** About what the record and its segments take in storage. */
      readonly storedBytes: number
    }
  | { readonly kind: 'released' | 'superseded' | 'journaled' | 'damaged' | 'doubt-expired'; readonly attempt: Attempt }
  | { readonly kind: 'in-doubt'; readonly attempt: Attempt; readonly reason: DoubtReason }
  | { readonly kind: 'reconciled'; readonly attempt: Attempt; readonly verdict: Reconciled; readonly cause: unknown }

/** Limits on new executions. It is never asked about a replay. */
export interface Budget {
  /** Whether `spend` is likely to refuse. The engine then reads before it writes, so a flood leaves no records. */
  exhausted(tenant: string): boolean
  /** Counts one execution, or refuses it. */
  spend(tenant: string): Refusal | undefined | Promise<Refusal | undefined>
  /** Takes back a `spend` whose claim went to somebody else. */
  refund(tenant: string): void
}

/** Takes envelopes whose window has passed. */
export interface Archive {
  /** How long the store keeps an expired record for the archive to fetch. */
  readonly holdMs: number
  keep(hash: string, record: Completed): Promise<void>
}

/** What the parts of one engine share. */
export interface EngineContext {
  readonly records: Records
  readonly clock: Clock
  readonly leaseMs: number
  readonly maxAnswerBytes: number
  readonly holdMs: number
  readonly segments: Segments
  /** The streams that are being stored at their end. */
  readonly endings: WorkQueue
  readonly watcher: Watcher
  readonly pendingWrites: PendingWrites
  readonly observe: (event: OperationEvent) => void
  readonly warn: (message: string) => void
}
