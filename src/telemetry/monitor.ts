import { SingleFlight } from '../base/async/background.js'
import type { Cancel } from '../base/async/clock.js'
import { VERSION } from '../base/version.js'
import type { RuntimeConfig } from '../config/schema.js'
import { DEFAULT_TENANT } from '../http/policy/callers.js'
import type { Store } from '../store/contract.js'
import { Records } from '../store/records.js'
import { HistoryRecorder } from './history/recorder.js'
import type { Sample } from './meter.js'
import { type Levels, METRICS, type Metric, type MetricName } from './metrics.js'
import { addAll, countOf, duplicateTurnRate, seriesKey, type Tally, TENANT_BUCKETS, tenantBucket } from './tally.js'

export const SAMPLE_EVERY_MS = 500
/** Only this many routes have series before their first request. Thousands of idle routes would fill a scrape with zeros. */
const MAX_ZEROED_ROUTES = 100
const RECENT_MS = 300_000
/** A sample costs work for each tenant in it, so with thousands of them samples are taken less often. */
const REST_PER_TENANT_MS = 0.5
const MAX_REST_MS = 5000

/** What the processes of one instance counted since they were last asked, and their gauges now. */
export interface Reading {
  readonly samples: readonly Sample[]
  readonly levels: Levels
}

/** It never rejects. */
export type Source = () => Reading | Promise<Reading>

export interface MonitorOptions {
  /** Their series start at 0. Other routes get theirs with their first operation. */
  readonly routes: readonly { readonly id: string }[]
  readonly store: Store
  readonly source: Source
  readonly warn: (message: string) => void
}

/** An instance's totals since it started. They are kept here, so a worker that dies takes none with it. */
export class Monitor {
  readonly #records: Records
  readonly #source: Source
  readonly #totals: Tally
  readonly #recorder: HistoryRecorder | undefined
  readonly #cancel: Cancel
  readonly #newKeys: { readonly at: number; readonly count: number }[] = []
  #restUntil = 0
  readonly #scraping = new SingleFlight<Levels>()

  /** `undefined` when metrics are off. */
  static of(config: RuntimeConfig, options: MonitorOptions): Monitor | undefined {
    return config.telemetry.metrics ? new Monitor(config, options) : undefined
  }

  private constructor(config: RuntimeConfig, { routes, store, source, warn }: MonitorOptions) {
    const { telemetry, tenants } = config
    // Its own batches, so that its calls neither wait among the requests' nor are timed with them.
    const records = new Records(store, { timeoutMs: config.store.timeout.ms })
    this.#records = records
    this.#source = source
    this.#totals = zeros(
      routes.slice(-MAX_ZEROED_ROUTES).map(({ id }) => id),
      tenants.header ? [...Array(TENANT_BUCKETS).keys()] : [tenantBucket(DEFAULT_TENANT)],
    )
    this.#recorder = telemetry.history ? new HistoryRecorder(records, telemetry.retention.ms, warn) : undefined
    this.#cancel = records.clock.every(SAMPLE_EVERY_MS, () => this.#tick())
  }

  /** Prometheus's text, with everything that was counted before the call. */
  async scrape(): Promise<AsyncIterable<Buffer>> {
    // The endpoint is open, so any number of scrapes at once put one question to the store.
    const scraped = this.#scraping.run(async () => (await import('./store-levels.js')).storeLevels(this.#records))
    const [stored, own, { expose }] = await Promise.all([scraped, this.#gather(), import('./exposition.js')])
    const levels: Levels = {
      ...stored,
      ...own,
      idempo_recent_new_keys: this.#newKeys.reduce((sum, { count }) => sum + count, 0),
      session_duplicate_turn_rate: duplicateTurnRate(this.#totals),
    }
    const rows: Tally = new Map([[seriesKey('gateway_build_info', VERSION), [1]]])
    for (const [name, value] of Object.entries(levels)) rows.set(seriesKey(name as MetricName), [value])
    return expose(this.#totals, rows)
  }

  /** Writes the last counts to the history. */
  async close(): Promise<void> {
    this.#cancel()
    await this.#gather()
    await this.#recorder?.close()
  }

  async #tick(): Promise<void> {
    if (performance.now() < this.#restUntil) return
    await this.#gather()
    this.#recorder?.tick()
  }

  async #gather(): Promise<Levels> {
    const { samples, levels } = await this.#source()
    const at = performance.now()
    for (const sample of samples) {
      addAll(this.#totals, sample.series)
      this.#recorder?.add(sample)
      const count = countOf(sample.series, 'idempo_claim_total')
      if (count > 0) this.#newKeys.push({ at, count })
    }
    const tenants = samples.reduce((sum, { usage }) => sum + usage.size, 0)
    this.#restUntil = at + Math.min(MAX_REST_MS, tenants * REST_PER_TENANT_MS)
    while ((this.#newKeys[0]?.at ?? at) < at - RECENT_MS) this.#newKeys.shift()
    return levels
  }
}

/** A series that starts at 0 lets `rate` and `increase` see its first event. */
function zeros(routes: readonly string[], buckets: readonly number[]): Tally {
  const rows: Tally = new Map()
  for (const [name, { type, routed, detail }] of Object.entries(METRICS) as [MetricName, Metric][]) {
    // The store counts its evictions. A 0 while it is away would read as a reset, and then as a jump.
    if (type === 'gauge' || name === 'idempo_store_evictions_total') continue
    for (const value of detail?.slice(1) ?? [''])
      for (const route of routed ? routes : [''])
        for (const bucket of routed && type === 'counter' ? buckets : [''])
          rows.set(seriesKey(name, value, String(bucket), route), [0])
  }
  return rows
}
