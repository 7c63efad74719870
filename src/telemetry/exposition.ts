import { setImmediate as nextTurn } from 'node:timers/promises'
import { METRICS, type Metric } from './metrics.js'
import { BOUNDS_MS, type Series, samplesIn, seriesOf, type Tally } from './tally.js'

/** Rows between two turns of the event loop. Another request needs a dozen turns, so each takes under a millisecond. */
const ROWS_PER_TURN = { sorted: 5000, written: 50 }
const UPPER_BOUNDS = [...BOUNDS_MS.map((boundMs) => boundMs / 1000), '+Inf']

/** The rows in Prometheus's text format. It comes in pieces, because thousands of routes make tens of megabytes. */
export async function* expose(...tallies: Tally[]): AsyncGenerator<Buffer> {
  const families = new Map(Object.keys(METRICS).map((name) => [name, [] as [key: string, row: number[]][]]))
  let rows = 0
  for (const tally of tallies) {
    for (const entry of tally) {
      families.get(entry[0].slice(0, entry[0].indexOf('|')))?.push(entry)
      if (++rows % ROWS_PER_TURN.sorted === 0) await nextTurn()
    }
  }
  let text = ''
  for (const [name, { type, help }] of Object.entries(METRICS)) {
    text += `# HELP ${name} ${help}\n# TYPE ${name} ${type}\n`
    for (const [key, row] of families.get(name) ?? []) {
      text += linesOf(seriesOf(key), row)
      if (++rows % ROWS_PER_TURN.written > 0) continue
      yield Buffer.from(text)
      text = ''
      await nextTurn()
    }
    text += '\n'
  }
  yield Buffer.from(text)
}

function linesOf({ name, route, bucket, detail }: Series, row: readonly number[]): string {
  const metric: Metric = METRICS[name]
  const labels = [label('route', route), label('tenant_bucket', bucket), label(metric.detail?.[0], detail)].filter(
    Boolean,
  )
  const line = (suffix: string, value: number, all: string[] = labels): string =>
    `${name}${suffix}${all.length > 0 ? `{${all.join(',')}}` : ''} ${value}\n`
  if (metric.type !== 'histogram') return line('', row[0] ?? 0)

  let below = 0
  const buckets = UPPER_BOUNDS.map((bound, at) => {
    below += row[at + 1] ?? 0
    return line('_bucket', below, [...labels, label('le', String(bound))])
  })
  return [...buckets, line('_sum', (row[0] ?? 0) / 1000), line('_count', samplesIn(row))].join('')
}

function label(name: string | undefined, value: string): string {
  return name && value ? `${name}="${value.replace(/["\\]/g, '\\$&').replaceAll('\n', '\\n')}"` : ''
}
