import { DAY_MS, HOUR_MS } from '../../base/units.js'
import type { Change, Part } from '../../store/contract.js'
import { newStamp } from '../../store/stamp.js'
import { encodeRecord } from './codec.js'
import { recordId, UNSETTLED_LIST } from './identity.js'
import type { ClaimIdentity, InDoubt, OperationRecord } from './record.js'

/** Longer than any write can be on its way to a store. */
const RELEASED_TTL_MS = 60_000
/** How much longer than its window a record stays so that a replaced owner cannot write its answer after all. */
const FENCE_MARGIN_MS = HOUR_MS

/** The rescuer ends a doubt, and reports that. The store keeps the record this much longer, in case no instance is up. */
const DOUBT_MARGIN_MS = 7 * DAY_MS

export interface Extras {
  /** Drop the chunks of a live stream. */
  readonly clear?: boolean | undefined
  readonly put?: readonly Part[] | undefined
  readonly label?: string | undefined
  /** Keep a completed record this long past its window, for the archive. */
  readonly holdMs?: number | undefined
}

export type RecordChange = Change & { readonly value: Buffer }

/** The write that puts an operation into a state. */
export function changeTo(
  hash: string,
  expect: string | undefined,
  record: OperationRecord,
  extras: Extras,
): RecordChange {
  return {
    id: recordId(hash),
    expect,
    stamp: newStamp(),
    value: encodeRecord(record),
    ttlMs: Math.max(1, Math.ceil(lifetimeMs(record, extras.holdMs ?? 0))),
    clear: extras.clear,
    put: extras.put,
    list: UNSETTLED_LIST,
    dueInMs: record.state === 'running' ? record.leaseMs : record.state === 'in-doubt' ? 0 : undefined,
    label: extras.label,
  }
}

/** How long an operation stays in doubt if nobody settles it. */
export function doubtLifetimeMs({
  ttlMs,
  graceMs,
  doubtMs,
}: Pick<ClaimIdentity, 'ttlMs' | 'graceMs' | 'doubtMs'>): number {
  return Math.max(doubtMs, ttlMs + graceMs)
}

/** How long after its write a record stays in doubt. */
export function doubtLeftMs({ identity, ranMs, elapsedMs }: InDoubt): number {
  return ranMs + doubtLifetimeMs(identity) - elapsedMs
}

function lifetimeMs(record: OperationRecord, holdMs: number): number {
  const { identity } = record
  const windowMs = identity.ttlMs + identity.graceMs
  const doubtMarginMs = identity.doubtMs > 0 ? DOUBT_MARGIN_MS : 0
  switch (record.state) {
    // If its owner dies, nobody may write to the record again, and it must then last as a doubt.
    case 'running':
      return record.leaseMs + doubtLifetimeMs(identity) + doubtMarginMs
    case 'in-doubt':
      return doubtLeftMs(record) + doubtMarginMs
    case 'completed':
      return windowMs + holdMs
    case 'released':
      return identity.fenced || record.movedTo ? windowMs + FENCE_MARGIN_MS : RELEASED_TTL_MS
  }
}
