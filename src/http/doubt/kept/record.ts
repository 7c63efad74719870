import { DAY_MS, HOUR_MS } from '../../../base/units.js'
import { doubtLeftMs, doubtLifetimeMs } from '../../../engine/record/change.js'
import { decodeRecord } from '../../../engine/record/codec.js'
import { doubtIn } from '../../../engine/record/decide.js'
import { KEPT_LIST } from '../../../engine/record/kept.js'
import type { InDoubt } from '../../../engine/record/record.js'
import type { Head } from '../../../store/contract.js'
import { Format } from '../../../store/format.js'
import type { Edit } from '../../../store/records.js'

/** About as long as providers go on delivering. */
const RESEND_FOR_MS = 3 * DAY_MS
/** The wait after a delivery that failed. It doubles each time. */
const BACKOFF_MS = { first: 1000, most: 300_000 }
/** The store keeps the record this much longer than its doubt, so that an instance ends it and says so. */
const MARGIN_MS = 14 * DAY_MS
/** More than two instances' clocks differ by. */
const CLOCK_MARGIN_MS = HOUR_MS

/** The deliveries of one operation in doubt, which their sender may not send again. Each is a part of this record. */
export interface Kept {
  readonly route: string
  readonly deployment: string
  /** The parts' names. There are several where a forgery cannot be told from the sender's own delivery. */
  readonly copies: readonly string[]
  /** The attempt that is in doubt, and when that doubt ends by itself. */
  readonly owner: string
  readonly doubtEndsAt: number
  /** The operation's TTL, and this record's. */
  readonly ttlMs: number
  readonly lifetimeMs: number
  /** How often it has been sent since it was settled as not run, and when that began. */
  readonly tries: number
  readonly firstTryAt?: number | undefined
}

export const KEPT = new Format<Kept>('A kept delivery', 1)

export type NextStep =
  | { readonly kind: 'wait' | 'send' }
  /** The operation is in doubt anew. */
  | { readonly kind: 'track'; readonly doubt: InDoubt }
  /** `lost` says why, for a delivery that may never have run. */
  | { readonly kind: 'remove'; readonly lost?: string }

export function keptFor(doubt: InDoubt, copies: readonly string[], now: number): Kept {
  const { route, deployment, owner, ttlMs } = doubt.identity
  const lifetimeMs = doubtLifetimeMs(doubt.identity) + MARGIN_MS
  return { route, deployment, copies, owner, doubtEndsAt: now + doubtLeftMs(doubt), ttlMs, lifetimeMs, tries: 0 }
}

/** The write that leaves this record, or removes it. */
export function editTo(kept: Kept | undefined): Edit {
  return { value: kept && KEPT.encode(kept), ttlMs: kept?.lifetimeMs ?? 1, list: KEPT_LIST, dueInMs: kept && 0 }
}

/** What to do with a kept delivery that was written `ageMs` ago, given its operation's record. */
export function nextStep(kept: Kept, ageMs: number, operation: Head | undefined, now: number): NextStep {
  const unsettled = { kind: 'remove', lost: 'nobody settled its doubt' } as const
  if (!operation) {
    // A freed key's record soon goes. So does an answer after its TTL, and the delivery must not then run again.
    if (kept.tries === 0 || ageMs >= kept.ttlMs) return unsettled
  } else {
    const record = decodeRecord(operation.value)
    const { owner, route } = record.identity
    // What `keys forget` leaves has no route.
    if (record.state === 'completed' || route === '') return { kind: 'remove' }
    if (record.state !== 'released') {
      const doubt = doubtIn(record, operation.ageMs)
      return doubt && owner !== kept.owner ? { kind: 'track', doubt } : { kind: 'wait' }
    }
    // A verdict gives the record a new owner. The old one stays if it freed the key itself, or if the doubt just ended.
    if (kept.tries === 0 && owner === kept.owner && now > kept.doubtEndsAt - CLOCK_MARGIN_MS) return unsettled
  }
  if (kept.tries === 0) return { kind: 'send' }
  if (now - (kept.firstTryAt ?? now) > RESEND_FOR_MS) return { kind: 'remove', lost: 'it was not accepted for 3 days' }
  return { kind: ageMs < Math.min(BACKOFF_MS.most, BACKOFF_MS.first * 2 ** (kept.tries - 1)) ? 'wait' : 'send' }
}
