import { AggregatorRegistry } from 'prom-client'
import { METRICS, type Metric } from './metrics.js'
import { BOUNDS_MS, type Series, samplesIn, seriesOf, type Tally } from './tally.js'

type Labels = Record<string, string | number>

interface Value {
  readonly labels: Labels
  readonly value: number
  readonly metricName?: string
}

/** The rows in Prometheus's text format. */
export function expose(tally: Tally): Promise<string> {
  const families = new Map(
    Object.entries(METRICS).map(([name, { type, help }]) => [
      name,
      { name, type, help, aggregator: 'first', values: [] as Value[] },
    ]),
  )
  for (const [key, row] of tally) {
    const series = seriesOf(key)
    families.get(series.name)?.values.push(...valuesOf(series, row))
  }
  return AggregatorRegistry.aggregate([[...families.values()]]).metrics()
}

function valuesOf({ name, route, bucket, detail }: Series, row: readonly number[]): Value[] {
  const metric: Metric = METRICS[name]
  const labels: Labels = {
    ...(route && { route }),
    ...(bucket && { tenant_bucket: bucket }),
    ...(metric.detail && detail && { [metric.detail[0]]: detail }),
  }
  if (metric.type !== 'histogram') return [{ labels, value: row[0] ?? 0 }]
  let below = 0
  const buckets = [...BOUNDS_MS.map((boundMs) => boundMs / 1000), '+Inf'].map((le, at) => {
    below += row[at + 1] ?? 0
    return { metricName: `${name}_bucket`, labels: { ...labels, le }, value: below }
  })
  return [
    ...buckets,
    { metricName: `${name}_sum`, labels, value: (row[0] ?? 0) / 1000 },
    { metricName: `${name}_count`, labels, value: samplesIn(row) },
  ]
}
