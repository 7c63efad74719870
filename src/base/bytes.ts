/** Above this length one native call copies a string faster than a loop does. */
const SHORT_TEXT = 48
const FIRST_SIZE = 4096
const MAX_KEPT_SIZE = 64 * 1024
const LATIN1 = 0
const UTF16 = 1
// biome-ignore lint/suspicious/noControlCharactersInRegex: the range is all of Latin-1
const BEYOND_LATIN1 = /[^\x00-\xff]/

export const NO_BYTES: Buffer = Buffer.alloc(0)

/** A Buffer on the same memory, with no copy. */
export function bufferOf({ buffer, byteOffset, byteLength }: ArrayBufferView): Buffer {
  return Buffer.from(buffer, byteOffset, byteLength)
}

/** Lays out numbers and text with no allocation for each. It is many times faster than `JSON.stringify`. */
export class ByteWriter {
  #buffer: Buffer = Buffer.allocUnsafeSlow(FIRST_SIZE)
  #at = 0

  get length(): number {
    return this.#at
  }

  /** Begins anew, whatever an earlier use left unfinished. */
  start(): this {
    this.#at = 0
    return this
  }

  /** What has been written, good until the next start. */
  take(): Buffer {
    const bytes = this.#buffer.subarray(0, this.#at)
    if (this.#buffer.length > MAX_KEPT_SIZE) this.#buffer = Buffer.allocUnsafeSlow(FIRST_SIZE)
    return bytes
  }

  /** A whole number from 0 to 2^53, seven bits to a byte. */
  count(value: number): this {
    if ((value & 0x7f) !== value) return this.#longCount(value)
    this.#room(1)[this.#at++] = value
    return this
  }

  float(value: number): this {
    this.#at = this.#room(8).writeDoubleLE(value, this.#at)
    return this
  }

  /** Any string, lone surrogates too. */
  text(value: string): this {
    const { length } = value
    const start = this.#at
    if (length <= SHORT_TEXT) {
      const buffer = this.count(length * 2 + LATIN1).#room(length)
      let at = this.#at
      let seen = 0
      for (let index = 0; index < length; index++) {
        const code = value.charCodeAt(index)
        seen |= code
        buffer[at++] = code
      }
      this.#at = seen <= 0xff ? at : start
      if (seen <= 0xff) return this
    }
    const wide = BEYOND_LATIN1.test(value)
    const buffer = this.count(length * 2 + (wide ? UTF16 : LATIN1)).#room(wide ? length * 2 : length)
    this.#at += buffer.write(value, this.#at, wide ? 'utf16le' : 'latin1')
    return this
  }

  #longCount(value: number): this {
    if (!(value >= 0 && value <= Number.MAX_SAFE_INTEGER)) throw new RangeError(`${value} is not a count`)
    const buffer = this.#room(8)
    let rest = value
    for (; rest >= 0x80; rest = Math.floor(rest / 0x80)) buffer[this.#at++] = (rest & 0x7f) | 0x80
    buffer[this.#at++] = rest
    return this
  }

  #room(bytes: number): Buffer {
    return this.#at + bytes > this.#buffer.length ? this.#grow(bytes) : this.#buffer
  }

  #grow(bytes: number): Buffer {
    const larger = Buffer.allocUnsafeSlow(Math.max(this.#buffer.length * 2, this.#at + bytes))
    this.#buffer.copy(larger, 0, 0, this.#at)
    this.#buffer = larger
    return larger
  }
}

/** Reads the counts and texts of a `ByteWriter`. Check the bytes' checksum first. */
export class ByteReader {
  /** One native call makes this, and each text is a slice of it. */
  readonly #latin1: string
  #at = 0

  constructor(bytes: Buffer) {
    this.#latin1 = bytes.toString('latin1')
  }

  count(): number {
    let value = 0
    for (let scale = 1; ; scale *= 0x80) {
      const byte = this.#latin1.charCodeAt(this.#at++)
      value += (byte & 0x7f) * scale
      if (!(byte >= 0x80)) return value
    }
  }

  text(): string {
    const mark = this.count()
    const start = this.#at
    this.#at += mark % 2 === UTF16 ? mark - UTF16 : mark / 2
    const stored = this.#latin1.slice(start, this.#at)
    return mark % 2 === UTF16 ? Buffer.from(stored, 'latin1').toString('utf16le') : stored
  }
}
