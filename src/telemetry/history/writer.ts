import { DAY_MS } from '../../base/units.js'
import type { Head } from '../../store/contract.js'
import type { Edit, Records } from '../../store/records.js'
import { newStamp } from '../../store/stamp.js'
import { type Conflict, MAX_CONFLICTS, type Sample } from '../meter.js'
import { METRICS } from '../metrics.js'
import { addAll, addRow, seriesKey, seriesOf, type Tally, tenantBucket } from '../tally.js'
import {
  OTHERS,
  ROLLUP,
  type Rollup,
  stepId,
  stepStart,
  type Tier,
  tiersFor,
  unlessDamaged,
  usageId,
} from './rollup.js'

/** Past this size a record takes no new names. It holds over 5,000 tenants, and there are 16 a day. */
const MAX_ROLLUP_BYTES = 512 * 1024
const BYTES_PER_NUMBER = 12
/** Writers that one record remembers. */
const MAX_MARKS = 2000
/** Names that wait for one record while the store is away. */
const MAX_WAITING_ROWS = 10_000

interface Batch {
  readonly rows: Tally
  conflicts: readonly Conflict[]
}

interface Account {
  readonly expiresAt: number
  readonly overflow: (key: string) => string
  open: Batch | undefined
  /** Sent, and perhaps applied. It stays as it is until the record shows its number. */
  sent: (Batch & { readonly number: number }) | undefined
}

/** Adds this process's counts to the fleet's rollups, each count once, whatever becomes of a write. */
export class HistoryWriter {
  readonly #records: Records
  readonly #retentionMs: number
  readonly #tiers: readonly Tier[]
  readonly #name = newStamp()
  readonly #accounts = new Map<string, Account>()
  #batches = 0

  constructor(records: Records, retentionMs: number) {
    this.#records = records
    this.#retentionMs = retentionMs
    this.#tiers = tiersFor(retentionMs)
  }

  add({ series, usage, conflicts }: Sample): void {
    if (series.size === 0) return
    const now = this.#records.clock.now()
    const rows: Tally = new Map()
    for (const [key, row] of series) addRow(rows, storedKey(key), row)
    for (const { stepMs, keptMs } of this.#tiers) {
      const batch = this.#open(stepId(stepMs, now), stepStart(now, stepMs) + stepMs + keptMs, otherRoutes)
      addAll(batch.rows, rows)
      batch.conflicts = latest(batch.conflicts, conflicts)
    }
    const expiresAt = stepStart(now, DAY_MS) + DAY_MS + this.#retentionMs
    const byBucket: Batch[] = []
    for (const [tenant, row] of usage) {
      const bucket = tenantBucket(tenant)
      byBucket[bucket] ??= this.#open(usageId(now, bucket), expiresAt, () => OTHERS)
      const waiting = byBucket[bucket].rows
      addRow(waiting, waiting.size < MAX_WAITING_ROWS || waiting.has(tenant) ? tenant : OTHERS, row)
    }
  }

  /** One call at a time. What it fails to write is kept for the next. */
  async flush(): Promise<void> {
    const results = await Promise.allSettled([...this.#accounts].map(([id, account]) => this.#settle(id, account)))
    for (const result of results) if (result.status === 'rejected') throw result.reason
  }

  #open(id: string, expiresAt: number, overflow: Account['overflow']): Batch {
    const account = this.#accounts.get(id) ?? { expiresAt, overflow, open: undefined, sent: undefined }
    this.#accounts.set(id, account)
    account.open ??= { rows: new Map(), conflicts: [] }
    return account.open
  }

  async #settle(id: string, account: Account): Promise<void> {
    const ttlMs = Math.ceil(account.expiresAt - this.#records.clock.now())
    const send = async (): Promise<void> => {
      await this.#records.update(id, (head) => this.#merged(head, account, ttlMs))
      account.sent = undefined
    }
    if (ttlMs > 0 && account.sent) await send()
    if (ttlMs > 0 && account.open) {
      account.sent = { ...account.open, number: ++this.#batches }
      account.open = undefined
      await send()
    }
    if (ttlMs <= 0 || !account.open) this.#accounts.delete(id)
  }

  #merged(head: Head | undefined, { sent, overflow }: Account, ttlMs: number): Edit | undefined {
    // A damaged record starts afresh, so that new counts do not wait behind it.
    const stored: Rollup = (head && unlessDamaged(ROLLUP, head.value)) ?? { marks: [], rows: [], conflicts: [] }
    if (!sent || stored.marks.some(([name, number]) => name === this.#name && number >= sent.number)) return undefined
    const rows = new Map(stored.rows as [string, number[]][])
    let roomBytes = MAX_ROLLUP_BYTES - (head?.value.length ?? 0)
    for (const [key, row] of sent.rows) {
      const known = rows.has(key)
      if (!known) roomBytes -= Buffer.byteLength(JSON.stringify(key)) + row.length * BYTES_PER_NUMBER
      addRow(rows, known || roomBytes > 0 ? key : overflow(key), row)
    }
    const others = stored.marks.filter(([name]) => name !== this.#name).slice(-MAX_MARKS)
    const marks = [...others, [this.#name, sent.number] as const]
    const conflicts = latest(stored.conflicts, sent.conflicts)
    return { value: ROLLUP.encode({ marks, rows: [...rows], conflicts }), ttlMs }
  }
}

/** The history keeps no tenant buckets, and times for all routes together. */
function storedKey(key: string): string {
  const { name, detail, route } = seriesOf(key)
  return seriesKey(name, detail, '', METRICS[name].type === 'histogram' ? '' : route)
}

function otherRoutes(key: string): string {
  const { name, detail, route } = seriesOf(key)
  return seriesKey(name, detail, '', route && OTHERS)
}

function latest(some: readonly Conflict[], more: readonly Conflict[]): Conflict[] {
  return [...some, ...more].sort((a, b) => a.at - b.at).slice(-MAX_CONFLICTS)
}
