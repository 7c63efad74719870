import type { OperationEvent } from '../engine/context.js'
import type { ErrorCode } from '../errors.js'
import type { MetricName } from './metrics.js'
import { addRow, newHistogram, record, seriesKey, type Tally, TENANT_BUCKETS, tenantBucket } from './tally.js'

/** A key that was used again in another way. It names neither the key nor the caller. */
export interface Conflict {
  readonly at: number
  readonly code: ErrorCode
  readonly route: string
  readonly tenant: string
  readonly operation: string | undefined
  readonly request_id: string | undefined
}

/** What one process counted since its last sample. */
export interface Sample {
  readonly series: Tally
  /** By tenant: billable executions, replays and refusals. */
  readonly usage: Tally
  readonly conflicts: readonly Conflict[]
}

/** The latest conflicts that a sample, or a step of the history, keeps. All of them are counted. */
export const MAX_CONFLICTS = 20
const CONFLICT_CODES: ReadonlySet<ErrorCode> = new Set(['body_mismatch', 'schema_version_changed', 'wrong_tenant'])

/** The places in a row of `Sample.usage`. */
const USAGE = { billable: 0, replays: 1, refusals: 2 } as const

/** The counts of one bucket of tenants on one route. */
class Cell {
  idempo_claim_total = 0
  idempo_replay_total = 0
  idempo_conflict_total = 0
  idempo_billable_total = 0
  idempo_released_total = 0
  idempo_doubt_total = 0
  idempo_doubt_expired_total = 0
  idempo_journaled_total = 0
  idempo_checksum_mismatch_total = 0
  idempo_unprotected_total = 0
  refusals: Map<ErrorCode, number> | undefined
}

const COUNTED = Object.keys(new Cell()).filter((name) => name !== 'refusals') as (keyof Cell & MetricName)[]

class RouteCounts {
  readonly cold = newHistogram()
  readonly warm = newHistogram()
  readonly upstream = newHistogram()
  readonly cells = new Array<Cell | undefined>(TENANT_BUCKETS)

  of(tenant: string): Cell {
    const bucket = tenantBucket(tenant)
    this.cells[bucket] ??= new Cell()
    return this.cells[bucket]
  }
}

/** Counts on the hot path, where it only adds to plain numbers. Names and labels are put on in `drain`. */
export class Meter {
  readonly #routes = new Map<string, RouteCounts>()
  #others: Tally = new Map()
  #usage: Tally = new Map()
  #conflicts: Conflict[] = []

  operation(event: OperationEvent): void {
    const route = this.#route(event.attempt.policy.route)
    const { tenant } = event.attempt
    const cell = route.of(tenant)
    switch (event.kind) {
      case 'claimed':
        record(route.cold, event.claimMs)
        cell.idempo_claim_total++
        break
      case 'replayed':
        record(route.warm, event.claimMs)
        cell.idempo_replay_total++
        this.#use(tenant, USAGE.replays)
        break
      case 'completed':
        record(route.upstream, event.runMs)
        this.#bill(cell, tenant)
        break
      case 'superseded':
        this.#bill(cell, tenant)
        break
      case 'in-doubt':
        cell.idempo_doubt_total++
        // A lost lease is noticed by a duplicate. Its owner may yet finish, and bills then.
        if (event.reason !== 'lease_lost') this.#bill(cell, tenant)
        break
      case 'doubt-expired':
        cell.idempo_doubt_expired_total++
        break
      case 'reconciled':
        addRow(this.#others, seriesKey('idempo_reconciled_total', event.verdict), [1])
        break
      case 'released':
        cell.idempo_released_total++
        break
      case 'journaled':
        cell.idempo_journaled_total++
        break
      case 'damaged':
        cell.idempo_checksum_mismatch_total++
    }
  }

  unprotected(route: string, tenant: string): void {
    this.#route(route).of(tenant).idempo_unprotected_total++
  }

  refused(refusal: Omit<Conflict, 'at'>): void {
    const { route, tenant, code } = refusal
    const cell = this.#route(route).of(tenant)
    cell.refusals ??= new Map()
    cell.refusals.set(code, (cell.refusals.get(code) ?? 0) + 1)
    this.#use(tenant, USAGE.refusals)
    if (!CONFLICT_CODES.has(code)) return
    cell.idempo_conflict_total++
    if (this.#conflicts.push({ at: Date.now(), ...refusal }) > MAX_CONFLICTS) this.#conflicts.shift()
  }

  /** For a counter with no labels. */
  count(name: MetricName, amount: number = 1): void {
    addRow(this.#others, seriesKey(name), [amount])
  }

  /** For a histogram with no route. */
  time(name: MetricName, elapsedMs: number, detail: string = ''): void {
    const key = seriesKey(name, detail)
    const histogram = this.#others.get(key) ?? newHistogram()
    record(histogram, elapsedMs)
    this.#others.set(key, histogram)
  }

  /** Hands over the counts, and starts again from nothing. */
  drain(): Sample {
    const sample = { series: this.#others, usage: this.#usage, conflicts: this.#conflicts }
    for (const [route, counts] of this.#routes) addRoute(sample.series, route, counts)
    this.#routes.clear()
    this.#others = new Map()
    this.#usage = new Map()
    this.#conflicts = []
    return sample
  }

  #bill(cell: Cell, tenant: string): void {
    cell.idempo_billable_total++
    this.#use(tenant, USAGE.billable)
  }

  #use(tenant: string, place: number): void {
    const row = this.#usage.get(tenant) ?? [0, 0, 0]
    ;(row[place] as number)++
    this.#usage.set(tenant, row)
  }

  #route(id: string): RouteCounts {
    let counts = this.#routes.get(id)
    if (!counts) {
      counts = new RouteCounts()
      this.#routes.set(id, counts)
    }
    return counts
  }
}

function addRoute(series: Tally, route: string, { cold, warm, upstream, cells }: RouteCounts): void {
  series.set(seriesKey('idempo_claim_duration_seconds', 'cold', '', route), cold)
  series.set(seriesKey('idempo_claim_duration_seconds', 'warm', '', route), warm)
  series.set(seriesKey('idempo_upstream_duration_seconds', '', '', route), upstream)
  for (const [at, cell] of cells.entries()) {
    if (!cell) continue
    const bucket = String(at)
    for (const name of COUNTED) if (cell[name] > 0) series.set(seriesKey(name, '', bucket, route), [cell[name]])
    for (const [code, count] of cell.refusals ?? [])
      series.set(seriesKey('idempo_refused_total', code, bucket, route), [count])
  }
}
