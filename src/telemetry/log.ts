import { createRequire } from 'node:module'
import { destination, type LogFn, type Logger, pino, stdTimeFunctions } from 'pino'
import type { PrettyOptions } from 'pino-pretty'

export type Log = Logger

const WARN_LEVEL = 40
const WINDOW_MS = 10_000
const LINES_PER_KIND = 20
const MAX_KINDS = 50
/** Past this, lines that nobody reads are dropped. A stalled log must not stall requests. */
const MAX_UNWRITTEN_BYTES = 16 * 1024 * 1024
/** A pipe keeps a write of this size whole, so the lines of several workers do not mix. */
const PIPE_BYTES = 4096

/** JSON lines on standard output, or readable ones on a terminal. Warnings and errors are rate-limited. */
export function createLog(level: string, format: 'auto' | 'json' | 'pretty' = 'auto'): Log {
  const seen = new Map<string, number>()
  let leftOut = 0
  const endWindow = (): void => {
    const count = leftOut
    seen.clear()
    leftOut = 0
    if (count > 0) log.warn({ left_out: count }, `${count} more lines like those above were left out`)
  }
  function logMethod(this: Log, args: Parameters<LogFn>, write: LogFn, severity: number): void {
    if (severity >= WARN_LEVEL) {
      if (seen.size === 0) setTimeout(endWindow, WINDOW_MS).unref()
      // Lines that differ only in a number or a hash are of one kind.
      const wording = String(args.find((arg) => typeof arg === 'string')).slice(0, 48)
      const kind = seen.size < MAX_KINDS ? wording.replace(/\w*\d\w*/g, '') : ''
      const count = (seen.get(kind) ?? 0) + 1
      seen.set(kind, count)
      if (count > LINES_PER_KIND) return void leftOut++
    }
    write.apply(this, args)
  }
  const output = destination({ sync: false, maxLength: MAX_UNWRITTEN_BYTES, maxWrite: PIPE_BYTES }).on(
    'error',
    () => {},
  )
  const pretty = format === 'pretty' || (format === 'auto' && process.stdout.isTTY) ? prettifier() : undefined
  const log = pino(
    {
      level,
      timestamp: stdTimeFunctions.isoTime,
      formatters: { level: (label: string): object => ({ level: label }) },
      hooks: { logMethod, ...(pretty && { streamWrite: pretty }) },
    },
    output,
  )
  return log
}

function prettifier(): (line: string) => string {
  const { prettyFactory } = createRequire(import.meta.url)('pino-pretty') as typeof import('pino-pretty')
  const options: PrettyOptions = {
    singleLine: true,
    ignore: 'pid,hostname',
    translateTime: 'SYS:HH:MM:ss',
    // A message may hold users' text, which must not drive the terminal or forge a line.
    messageFormat: (entry, key) => String(entry[key] ?? '').replace(/\p{Cc}/gu, '\ufffd'),
  }
  return prettyFactory(options)
}
