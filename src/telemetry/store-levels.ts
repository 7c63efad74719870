import { systemClock } from '../base/async/clock.js'
import { within } from '../base/async/deadline.js'
import { UNSETTLED_LIST } from '../engine/record/identity.js'
import { KEPT_LIST } from '../engine/record/kept.js'
import { readDoubt } from '../engine/settle/lookup.js'
import { unlessUnreadable } from '../errors.js'
import { eventPart, openEvent } from '../inbox/intake/parts.js'
import { listed } from '../inbox/sessions/attention.js'
import { WORK_LIST } from '../inbox/sessions/session.js'
import { Sessions } from '../inbox/sessions/sessions.js'
import { isWritable } from '../store/probe.js'
import type { Records } from '../store/records.js'
import type { Levels } from './metrics.js'

/** Gauges that count a list in the store stop here. */
const MAX_COUNTED = 10_000
/** The lag is taken from this many sessions at the front of the work list. */
const LAG_SESSIONS = 8
/** The oldest doubt is sought among this many, which have gone longest without a write. */
const AGED_DOUBTS = 256
/** A scrape must answer while the store hangs, well within Prometheus's own 10 s. */
const PATIENCE_MS = 3000

/** The gauges that describe the whole store. It is up when it takes new records; the rest need only reads. */
export async function storeLevels(records: Records): Promise<Levels> {
  const inTime = <Result>(work: Promise<Result>): Promise<Result | undefined> =>
    within(systemClock, PATIENCE_MS, () => work).catch(() => undefined)
  const [levels, writable] = await Promise.all([inTime(read(records)), inTime(isWritable(records))])
  return { ...levels, idempo_store_up: levels && writable ? 1 : 0 }
}

async function read(records: Records): Promise<Levels> {
  const { store } = records
  const sessions = new Sessions(records)
  const [inDoubt, kept, parked, overdue, evictions = 0] = await Promise.all([
    store.due(UNSETTLED_LIST, MAX_COUNTED),
    store.due(KEPT_LIST, MAX_COUNTED),
    listed(sessions, MAX_COUNTED),
    store.due(WORK_LIST, LAG_SESSIONS),
    // A server may hide its statistics, and be up all the same.
    store.evictions?.().catch(() => undefined),
  ])
  const waitsMs = await Promise.all(overdue.map((id) => waitMs(sessions, id).catch(unlessUnreadable)))
  const doubts = await Promise.all(
    inDoubt.slice(0, AGED_DOUBTS).map((id) => readDoubt(records, id).catch(unlessUnreadable)),
  )
  return {
    session_parked: parked.length,
    session_inbox_lag_seconds: Math.max(0, ...waitsMs.map((ms = 0) => ms / 1000)),
    idempo_operations_in_doubt: inDoubt.length,
    idempo_oldest_doubt_seconds: Math.max(0, ...doubts.map((doubt) => Math.round(doubt?.elapsedMs ?? 0) / 1000)),
    idempo_deliveries_kept: kept.length,
    idempo_store_evictions_total: evictions,
  }
}

async function waitMs(sessions: Sessions, id: string): Promise<number> {
  const first = (await sessions.read(id))?.session.firstEvent
  const part = first && (await sessions.read(id, [eventPart(first)]))?.parts[0]
  return part ? sessions.records.clock.now() - openEvent(part).receivedAt : 0
}
