import { crc32 } from 'node:zlib'
import type { MetricName } from './metrics.js'

/** Rows of numbers that add up. A counter's row has one; a histogram's has its sum, then a count for each bucket. */
export type Tally = Map<string, number[]>

export interface Series {
  readonly name: MetricName
  readonly detail: string
  readonly bucket: string
  readonly route: string
}

/** Tenants share this many label values, so that the number of series does not grow with theirs. */
export const TENANT_BUCKETS = 16

/** The upper bounds of a histogram's buckets. One more bucket takes the rest. Stored history depends on them. */
export const BOUNDS_MS: readonly number[] = [
  0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 180_000, 600_000,
]

export function tenantBucket(tenant: string): number {
  return crc32(tenant) % TENANT_BUCKETS
}

/** The route comes last, because only it may hold the separator. */
export function seriesKey(name: MetricName, detail: string = '', bucket: string = '', route: string = ''): string {
  return `${name}|${detail}|${bucket}|${route}`
}

export function seriesOf(key: string): Series {
  const [name, detail = '', bucket = '', ...route] = key.split('|')
  return { name: name as MetricName, detail, bucket, route: route.join('|') }
}

export function addTo(sums: number[], row: readonly number[]): number[] {
  for (let at = 0; at < row.length; at++) sums[at] = (sums[at] ?? 0) + (row[at] as number)
  return sums
}

export function addRow(tally: Tally, key: string, row: readonly number[]): void {
  const sums = tally.get(key)
  if (sums) addTo(sums, row)
  else tally.set(key, [...row])
}

export function addAll(tally: Tally, rows: Iterable<readonly [string, readonly number[]]>): Tally {
  for (const [key, row] of rows) addRow(tally, key, row)
  return tally
}

/** One metric's rows, added up for each value of a label. */
export function groupBy(tally: Tally, name: MetricName, label: keyof Series): Tally {
  const groups: Tally = new Map()
  for (const [key, row] of tally) if (key.startsWith(`${name}|`)) addRow(groups, seriesOf(key)[label], row)
  return groups
}

export function rowOf(tally: Tally, name: MetricName): number[] {
  return groupBy(tally, name, 'name').get(name) ?? []
}

export function countOf(tally: Tally, name: MetricName): number {
  return rowOf(tally, name)[0] ?? 0
}

export function newHistogram(): number[] {
  return new Array<number>(BOUNDS_MS.length + 2).fill(0)
}

export function record(histogram: number[], elapsedMs: number): void {
  let at = 0
  while (at < BOUNDS_MS.length && elapsedMs > (BOUNDS_MS[at] as number)) at++
  ;(histogram[0] as number) += Math.max(0, elapsedMs)
  ;(histogram[at + 1] as number)++
}

export function samplesIn(histogram: readonly number[]): number {
  return histogram.slice(1).reduce((sum, count) => sum + count, 0)
}

/** Estimated within its bucket, as Prometheus does. Null when nothing was measured. */
export function quantileMs(histogram: readonly number[], quantile: number): number | null {
  let rank = samplesIn(histogram) * quantile
  if (rank === 0) return null
  for (const [at, upper] of BOUNDS_MS.entries()) {
    const count = histogram[at + 1] ?? 0
    const lower = BOUNDS_MS[at - 1] ?? 0
    if (rank <= count) return lower + ((upper - lower) * rank) / count
    rank -= count
  }
  return BOUNDS_MS.at(-1) as number
}

export function share(part: number, whole: number): number {
  return whole > 0 ? part / whole : 0
}

export function duplicateTurnRate(tally: Tally): number {
  return share(countOf(tally, 'session_duplicate_turns_total'), countOf(tally, 'session_turns_total'))
}
