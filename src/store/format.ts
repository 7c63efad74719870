import { crc32 } from 'node:zlib'
import { checkFormat, FormatError } from '../errors.js'

// version (1 byte) | CRC-32 of the fields (4) | length of the fields (4) | fields (JSON) | payload
const HEADER_BYTES = 9
const NO_PAYLOAD = Buffer.alloc(0)

export interface Frame<Fields> {
  readonly fields: Fields
  /** Not covered by the frame's checksum: a damaged payload leaves the fields readable. */
  readonly payload: Buffer
}

/** A stored format: a version, checksummed JSON fields and raw bytes. */
export class Format<Fields> {
  readonly #name: string
  readonly #version: number

  constructor(name: string, version: number) {
    this.#name = name
    this.#version = version
  }

  encode(fields: Fields, payload: Buffer = NO_PAYLOAD): Buffer {
    const text = JSON.stringify(fields)
    const end = HEADER_BYTES + Buffer.byteLength(text)
    const frame = Buffer.allocUnsafe(end + payload.length)
    frame.write(text, HEADER_BYTES)
    frame[0] = this.#version
    frame.writeUInt32BE(crc32(frame.subarray(HEADER_BYTES, end)), 1)
    frame.writeUInt32BE(end - HEADER_BYTES, 5)
    if (payload.length > 0) frame.set(payload, end)
    return frame
  }

  decode(frame: Buffer): Frame<Fields> {
    checkFormat(this.#name, frame[0] ?? 0, this.#version)
    const end = frame.length < HEADER_BYTES ? Number.POSITIVE_INFINITY : HEADER_BYTES + frame.readUInt32BE(5)
    const text = frame.subarray(HEADER_BYTES, end)
    if (!frame[0] || end > frame.length || text.length === 0 || crc32(text) !== frame.readUInt32BE(1)) {
      throw new FormatError(`${this.#name} is damaged: its checksum does not match.`)
    }
    return { fields: JSON.parse(text.toString()) as Fields, payload: frame.subarray(end) }
  }
}
