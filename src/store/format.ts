import { crc32 } from 'node:zlib'
import { NO_BYTES } from '../base/bytes.js'
import { checkFormat, FormatError } from '../errors.js'

// version (1 byte) | CRC-32 of the fields (4) | length of the fields (4) | fields | payload
const HEADER_BYTES = 9

export interface Frame<Fields> {
  /** The version that the frame was written in. */
  readonly version: number
  readonly fields: Fields
  /** Not covered by the frame's checksum: a damaged payload leaves the fields readable. */
  readonly payload: Buffer
}

/** How fields become bytes. `write` gives the newest version, and is copied at once. `read` takes every version. */
export interface Layout<Fields> {
  write(fields: Fields): Buffer
  read(bytes: Buffer, payload: Buffer, version: number): Fields
}

/** A stored format: a version, checksummed fields and raw bytes. The fields are JSON unless a layout says otherwise. */
export class Format<Fields> {
  readonly #name: string
  readonly #version: number
  readonly #layout: Layout<Fields>

  constructor(name: string, version: number, layout: Layout<Fields> = asJson()) {
    this.#name = name
    this.#version = version
    this.#layout = layout
  }

  encode(fields: Fields, payload: Buffer = NO_BYTES): Buffer {
    const bytes = this.#layout.write(fields)
    const frame = Buffer.allocUnsafe(HEADER_BYTES + bytes.length + payload.length)
    frame[0] = this.#version
    frame.writeUInt32BE(crc32(bytes), 1)
    frame.writeUInt32BE(bytes.length, 5)
    frame.set(bytes, HEADER_BYTES)
    if (payload.length > 0) frame.set(payload, HEADER_BYTES + bytes.length)
    return frame
  }

  decode(frame: Buffer): Frame<Fields> {
    const version = frame[0] ?? 0
    checkFormat(this.#name, version, this.#version)
    const end = frame.length < HEADER_BYTES ? Number.POSITIVE_INFINITY : HEADER_BYTES + frame.readUInt32BE(5)
    const bytes = frame.subarray(HEADER_BYTES, end)
    if (!version || end > frame.length || bytes.length === 0 || crc32(bytes) !== frame.readUInt32BE(1)) {
      throw new FormatError(`${this.#name} is damaged: its checksum does not match.`)
    }
    const payload = frame.subarray(end)
    return { version, fields: this.#layout.read(bytes, payload, version), payload }
  }
}

/** Fields as JSON. `upgrades[n]` turns the fields of version `n` into those of version `n + 1`. */
export function asJson<Fields>(upgrades: Readonly<Record<number, (older: never) => unknown>> = {}): Layout<Fields> {
  return {
    write: (fields: Fields): Buffer => Buffer.from(JSON.stringify(fields)),
    read(bytes: Buffer, _: Buffer, version: number): Fields {
      let fields: unknown = JSON.parse(bytes.toString())
      for (let from = version; upgrades[from]; from++) fields = upgrades[from]?.(fields as never)
      return fields as Fields
    },
  }
}
