import type { Answer } from '../../engine/answer.js'
import { SPACE } from '../../http/json/syntax.js'

/** A message from a server, on any transport. Past this it is not read, and the call that it answers is in doubt. */
export const MAX_SERVER_MESSAGE_BYTES = 128 * 1024 * 1024

export const LF = 0x0a
const CR = 0x0d
const DATA = Buffer.from('data:')
export const NEWLINE = Buffer.from('\n')
export const BOM = Buffer.from('\ufeff')

/** One event of a `text/event-stream`. */
export class ServerEvent {
  /** All of it, with the empty line that ends it. */
  readonly bytes: Buffer
  readonly #lines: readonly Buffer[]

  constructor(bytes: Buffer, lines: readonly Buffer[]) {
    this.bytes = bytes
    this.#lines = lines
  }

  get data(): Buffer {
    const parts = this.#lines.filter(isData).map((line) => line.subarray(DATA.length + Number(line[5] === SPACE)))
    return parts.length === 1 ? (parts[0] as Buffer) : Buffer.concat(parts.flatMap((part) => [part, NEWLINE]))
  }

  /** With an id, a client can take the stream up again after this event. */
  get hasId(): boolean {
    return this.#lines.some((line) => line.toString('latin1', 0, 3) === 'id:')
  }

  /** The event with its other fields, and this JSON as its data. */
  withData(json: Buffer): Buffer {
    const others = this.#lines.filter((line) => !isData(line)).flatMap((line) => [line, NEWLINE])
    return Buffer.concat([...others, eventOf(json)])
  }
}

/** An event whose data is this JSON. */
export function eventOf(json: Buffer): Buffer {
  return Buffer.concat([Buffer.from('data: '), oneLine(json), NEWLINE, NEWLINE])
}

/** In JSON a line break can only be white space. */
export function oneLine(json: Buffer): Buffer {
  if (!json.includes(LF) && !json.includes(CR)) return json
  return Buffer.from(json.map((byte) => (byte === LF || byte === CR ? SPACE : byte)))
}

/** Splits a stream into events, whose bytes add up to the stream's. An unfinished one at the end has no data. */
export async function* eventsIn(chunks: AsyncIterable<Buffer> | Iterable<Buffer>): AsyncGenerator<ServerEvent> {
  let held: Buffer[] = []
  let heldBytes = 0
  /** The lines of the current event, as offsets into it. */
  let lines: [number, number][] = []
  let lineStart = 0
  let afterCr = false
  for await (const chunk of chunks) {
    if (chunk.length === 0) continue
    let from = 0
    let at: number = afterCr && chunk[0] === LF ? 1 : 0
    lineStart += at
    let [lf, cr] = [chunk.indexOf(LF, at), chunk.indexOf(CR, at)]
    while (lf >= 0 || cr >= 0) {
      const end = lf < 0 || (cr >= 0 && cr < lf) ? cr : lf
      at = end + (end === cr && lf === end + 1 ? 2 : 1)
      const lineEnd = heldBytes + end - from
      if (lineEnd > lineStart) lines.push([lineStart, lineEnd])
      else {
        yield eventFrom(Buffer.concat([...held, chunk.subarray(from, at)]), lines)
        held = []
        heldBytes = 0
        lines = []
        from = at
      }
      lineStart = heldBytes + at - from
      if (lf >= 0 && lf < at) lf = chunk.indexOf(LF, at)
      if (cr >= 0 && cr < at) cr = chunk.indexOf(CR, at)
    }
    afterCr = chunk.at(-1) === CR
    if (from < chunk.length) held.push(chunk.subarray(from))
    heldBytes += chunk.length - from
    if (heldBytes > MAX_SERVER_MESSAGE_BYTES) throw new Error(`an event is over ${MAX_SERVER_MESSAGE_BYTES} bytes`)
  }
  if (heldBytes > 0) yield new ServerEvent(Buffer.concat(held), [])
}

export function eventsOf(answer: Answer): AsyncGenerator<ServerEvent> {
  return eventsIn(answer.kind === 'whole' ? [answer.body] : answer.chunks)
}

function eventFrom(bytes: Buffer, lines: readonly [number, number][]): ServerEvent {
  const skipped = bytes.subarray(0, BOM.length).equals(BOM) ? BOM.length : 0
  return new ServerEvent(
    bytes,
    lines.map(([start, end]) => bytes.subarray(Math.max(start, skipped), end)),
  )
}

function isData(line: Buffer): boolean {
  return line.subarray(0, DATA.length).equals(DATA)
}
