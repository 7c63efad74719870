export const HOUR_MS = 3_600_000
export const DAY_MS = 24 * HOUR_MS

const DURATION_UNITS: readonly (readonly [RegExp, number])[] = [
  [/^(ms|msecs?|milliseconds?)$/, 1],
  [/^(s|secs?|seconds?)$/, 1000],
  [/^(m|mins?|minutes?)$/, 60_000],
  [/^(h|hrs?|hours?)$/, HOUR_MS],
  [/^(d|days?)$/, DAY_MS],
  [/^(w|wks?|weeks?)$/, 7 * DAY_MS],
]

const NUMBER = String.raw`(\d+(?:\.\d+)?|\.\d+)`
const TERM = new RegExp(`${NUMBER} *([a-z]+) *`, 'gy')
const SIZE = new RegExp(`^${NUMBER} *(?:([kmgt])(i?)b?|b|bytes?)?$`)

function tidy(text: string | number): string {
  return String(text).replaceAll('_', '').replace(/\s+/g, ' ').trim().toLowerCase()
}

/** Milliseconds in `48h`, `1h 30m`, `2 days`, `PT15S` or a bare number of seconds. */
export function parseDuration(input: string | number): number | undefined {
  // In ISO 8601 an M before the T is a month, which has no fixed length.
  const text = tidy(input).replace(/^p((?:[\d.]+[wd])*)(?:t|$)/, '$1')
  if (new RegExp(`^${NUMBER}$`).test(text)) return Math.round(Number(text) * 1000)
  let totalMs = 0
  let read = 0
  for (const [term, amount, unit = ''] of text.matchAll(TERM)) {
    const scale = DURATION_UNITS.find(([pattern]) => pattern.test(unit))?.[1]
    if (scale === undefined) return undefined
    totalMs += Number(amount) * scale
    read += term.length
  }
  return read > 0 && read === text.length ? Math.round(totalMs) : undefined
}

/** Bytes in `20MiB`, `20 MB` or a bare number. `20m` is binary, as in nginx; `20MB` is decimal. */
export function parseSize(input: string | number): number | undefined {
  const text = tidy(input)
  const match = SIZE.exec(text)
  if (!match) return undefined
  const [, amount, prefix, binary] = match
  const base = binary || !text.endsWith('b') ? 1024 : 1000
  return Math.round(Number(amount) * base ** (prefix ? 'kmgt'.indexOf(prefix) + 1 : 0))
}

export interface Rate {
  readonly count: number
  readonly perMs: number
}

/** `100/s`, `6000 per minute`, `50/10s` or a bare number per second. */
export function parseRate(input: string | number): Rate | undefined {
  const match = new RegExp(`^${NUMBER} *r?(?: *(?:/|per ) *(.+))?$`).exec(tidy(input))
  if (!match) return undefined
  const period = match[2] ?? 's'
  const perMs = parseDuration(/^[a-z]/.test(period) ? `1${period}` : period)
  return perMs ? { count: Number(match[1]), perMs } : undefined
}

function inLargestUnit(amount: number, units: Readonly<Record<string, number>>): string {
  const [name, scale] = Object.entries(units).findLast(([, size]) => amount % size === 0 && amount >= size) ??
    Object.entries(units)[0] ?? ['', 1]
  return `${amount / scale}${name}`
}

export function formatDuration(durationMs: number): string {
  return inLargestUnit(durationMs, { ms: 1, s: 1000, m: 60_000, h: HOUR_MS })
}

export function formatSize(bytes: number): string {
  return inLargestUnit(bytes, { B: 1, KiB: 1024, MiB: 1024 ** 2, GiB: 1024 ** 3 })
}
