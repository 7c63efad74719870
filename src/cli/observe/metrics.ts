import { setTimeout as sleep } from 'node:timers/promises'
import { closest } from 'fastest-levenshtein'
import { formatDuration } from '../../base/units.js'
import type { Config } from '../../config/schema.js'
import { ConfigError } from '../../errors.js'
import type { Records } from '../../store/records.js'
import { History } from '../../telemetry/history/reader.js'
import { isMetricName, METRICS, type Metric, type MetricName } from '../../telemetry/metrics.js'
import { SAMPLE_EVERY_MS } from '../../telemetry/monitor.js'
import {
  countOf,
  duplicateTurnRate,
  groupBy,
  quantileMs,
  rowOf,
  samplesIn,
  seriesOf,
  type Tally,
} from '../../telemetry/tally.js'
import type { DataFlags } from '../options.js'
import { note, print, printColumns, printJson, printTable } from '../output.js'
import { withStore } from '../with-store.js'

export interface SinceFlags extends DataFlags {
  /** In milliseconds. */
  readonly since: number
}

export interface QueryFlags extends SinceFlags {
  readonly name: string
  readonly route?: string
}

/** Runs a command's work on the history, once gateways have had time to write what they counted before it began. */
export function withHistory(
  flags: SinceFlags,
  work: (history: History, config: Config, records: Records) => Promise<void>,
): Promise<void> {
  return withStore(flags, async (records, config) => {
    const { metrics, history, retention } = config.telemetry
    if (!metrics || !history) note('The history is switched off in this config, so figures may be missing.')
    if (config.store.url.reveal().startsWith('memory:'))
      note("A memory: store's history is in its gateway's console only.")
    if (flags.since > retention.ms) note(`The history goes back ${retention.toJSON()} at most (telemetry.retention).`)
    await sleep(Math.max(0, 2.5 * SAMPLE_EVERY_MS - performance.now()))
    const reader = new History(records, retention.ms)
    await work(reader, config, records)
    const { size } = reader.damaged
    if (size > 0) note(`These figures leave out ${size} damaged records of the history. Run \`onceward store repair\`.`)
  })
}

export function query(flags: QueryFlags): Promise<void> {
  const { name, route } = flags
  if (!isMetricName(name)) {
    throw new ConfigError(`${name} is not a metric. Did you mean ${closest(name, Object.keys(METRICS))}?`)
  }
  const { type, routed }: Metric = METRICS[name]
  if (type === 'gauge' && name !== 'session_duplicate_turn_rate') {
    throw new ConfigError(`${name} describes the present, and has no history. Read it from /metrics.`)
  }
  if (route !== undefined && !(routed && type === 'counter')) throw new ConfigError(`${name} is not kept by route.`)
  return withHistory(flags, async (history) => {
    const { from, totals } = await history.period(flags.since)
    const rows = new Map([...totals].filter(([key]) => route === undefined || seriesOf(key).route === route))
    const { value, ...more } = answer(name, rows)
    const since = formatDuration(flags.since)
    if (flags.json) return printJson({ name, value, since, from: new Date(from).toISOString(), ...more })
    print(`${name} ${value} (last ${since})`)
    const lines = Object.entries(more).flatMap(([label, part]) =>
      part && typeof part === 'object'
        ? Object.entries(part).map(([each, count]) => ['', `${label.replace('by_', '')} ${each}`, count])
        : [['', label, part ?? '-']],
    )
    if (lines.length > 0) printTable(lines)
  })
}

function answer(name: MetricName, rows: Tally): { readonly value: number; readonly [more: string]: unknown } {
  const metric: Metric = METRICS[name]
  if (metric.type === 'gauge') return { value: duplicateTurnRate(rows), turns: countOf(rows, 'session_turns_total') }
  if (metric.type === 'histogram') {
    const row = rowOf(rows, name)
    const seconds = (quantile: number): number | null => {
      const ms = quantileMs(row, quantile)
      return ms && Number((ms / 1000).toPrecision(3))
    }
    return { value: samplesIn(row), p50_seconds: seconds(0.5), p99_seconds: seconds(0.99) }
  }
  const by = (label: 'route' | 'detail'): object =>
    Object.fromEntries(Array.from(groupBy(rows, name, label), ([each, [count]]) => [each, count]))
  return {
    value: countOf(rows, name),
    ...(metric.routed && { by_route: by('route') }),
    ...(metric.detail && { [`by_${metric.detail[0]}`]: by('detail') }),
  }
}

export function tenants(flags: SinceFlags): Promise<void> {
  return withHistory(flags, async (history) => {
    const rows = await history.tenants(flags.since)
    if (flags.json) return printJson(rows)
    if (rows.length === 0) return print('No tenant has sent a protected request in this time.')
    printColumns(rows, {
      TENANT: (row) => row.tenant,
      BILLABLE: (row) => row.executed,
      REPLAYED: (row) => row.replayed,
      REFUSED: (row) => row.refused,
      'BILLABLE TODAY': (row) => row.today.executed,
      '7-DAY AVERAGE': (row) => row.average_7d.toFixed(1),
    })
  })
}
