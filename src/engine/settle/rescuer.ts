import { groupsOf } from '../../base/groups.js'
import { unlessUnreadable } from '../../errors.js'
import type { Head } from '../../store/contract.js'
import type { EngineContext } from '../context.js'
import { doubtLeftMs } from '../record/change.js'
import { decodeRecord } from '../record/codec.js'
import { doubtIn } from '../record/decide.js'
import { OPERATION_PREFIX, UNSETTLED_LIST } from '../record/identity.js'
import { type Attempt, type ClaimIdentity, DEFAULT_POLICY, type InDoubt, RECORD_VERSION } from '../record/record.js'
import { declareLapsed, lapsePatienceMs, rewrite } from './lapse.js'
import type { Reconciling } from './reconciling.js'

/** Only this many of the oldest doubts are visited. A later one waits for a duplicate, or until older ones end. */
const MAX_DOUBTS = 100_000
const PAGE = 256
/** The whole list is read each round, so a long one is read less often: every 5 s with 10,000 doubts. */
const PAUSE_MS_PER_DOUBT = 0.5
/** A record is read again this soon, since it may have been settled and have fallen into doubt anew. */
const RECHECK_MS = 60_000

interface Visit {
  /** When the record is next worth reading. */
  readonly at: number
  /** The stamp of a lapsed lease that was seen last time. */
  readonly lapsed?: string
}

/** Finds stuck work with no duplicate's help: it declares lapsed leases, has doubts reconciled, and ends old ones. */
export class Rescuer {
  readonly #context: EngineContext
  readonly #reconciling: Reconciling
  #visits = new Map<string, Visit>()
  #roundAt = Number.NEGATIVE_INFINITY

  constructor(context: EngineContext, reconciling: Reconciling) {
    this.#context = context
    this.#reconciling = reconciling
  }

  async round(): Promise<void> {
    const { clock, records, watcher } = this.#context
    const now = clock.monotonic()
    if (now < this.#roundAt) return
    const before = this.#visits
    // If this round fails, all is forgotten: what was seen before a store outage says nothing of the leases after it.
    this.#visits = new Map()
    const ids = await records.store.due(UNSETTLED_LIST, MAX_DOUBTS)
    this.#roundAt = now + ids.length * PAUSE_MS_PER_DOUBT
    const visits = new Map(ids.map((id) => [id, before.get(id) ?? { at: now }]))
    const due = ids.filter((id) => (visits.get(id) as Visit).at <= now)
    for (const page of groupsOf(due, PAGE)) {
      if (watcher.closed) break
      await Promise.all(page.map(async (id) => visits.set(id, await this.#visit(id, visits.get(id) as Visit))))
    }
    this.#visits = visits
  }

  async #visit(id: string, last: Visit): Promise<Visit> {
    const { clock, records } = this.#context
    const head = await records.read(id)
    const looked = head && (await this.#look(id.slice(OPERATION_PREFIX.length), head, last).catch(unlessUnreadable))
    return looked ?? { at: clock.monotonic() + (head ? RECHECK_MS : 0) }
  }

  async #look(hash: string, head: Head, last: Visit): Promise<Visit> {
    const context = this.#context
    const now = context.clock.monotonic()
    const record = decodeRecord(head.value)
    if (record.state === 'in-doubt') return { at: now + (await this.#tend(hash, head, record)) }
    if (record.state !== 'running' || !doubtIn(record, head.ageMs)) return { at: now }
    if (last.lapsed !== head.stamp) return { at: now + lapsePatienceMs(record, true), lapsed: head.stamp }
    await declareLapsed(context, attemptIn(hash, record.identity), head, record)
    return { at: now }
  }

  /** Resolves to how long the record can be left alone. */
  async #tend(hash: string, head: Head, record: InDoubt): Promise<number> {
    const context = this.#context
    const { identity } = record
    const attempt = attemptIn(hash, identity)
    const doubt = doubtIn(record, head.ageMs) as InDoubt
    const leftMs = doubtLeftMs(doubt)
    const reconciler = this.#reconciling.reconcilerFor(hash, identity)
    if (leftMs <= 0) {
      const ended = await rewrite(
        context,
        hash,
        head,
        { state: 'released', identity },
        { clear: true, label: 'doubt-expired' },
      )
      if (ended.applied) context.observe({ kind: 'doubt-expired', attempt })
    } else if (head.value[0] !== RECORD_VERSION) {
      // Version 1 let a doubt expire with its TTL. Written anew, it lasts as long as any other.
      await rewrite(context, hash, head, doubt)
    } else if (!reconciler) return Math.min(leftMs, RECHECK_MS)
    else if (doubt.askInMs === 0) await this.#reconciling.askInTurn(attempt, reconciler, head, record)
    else if (!doubt.asking) return Math.min(leftMs, RECHECK_MS, doubt.askInMs)
    return 0
  }
}

/** The attempt that made a record, as far as the record tells. Events name it. */
function attemptIn(hash: string, identity: ClaimIdentity): Attempt {
  const { tenant, caller, fingerprint, route, schemaVersion, ttlMs, graceMs, doubtMs } = identity
  return {
    hash,
    tenant,
    caller,
    fingerprint,
    policy: { ...DEFAULT_POLICY, route, schemaVersion, ttlMs, graceMs, doubtMs },
  }
}
