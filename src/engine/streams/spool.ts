import { constants, deflateRawSync, inflateRawSync } from 'node:zlib'
import { SMALL_BYTES } from '../../base/memory.js'

/** A model's stream then keeps to its first buffer, so that thousands of streams leave no trail of freed ones. */
const MIN_BLOCK_BYTES = 1024
const FIRST_BYTES = 4096
/** A small window and a low level keep this cheap. Events repeat their neighbours. Flushed blocks can be joined. */
const DEFLATE = { level: 1, windowBits: 12, memLevel: 4, chunkSize: 512, finishFlush: constants.Z_SYNC_FLUSH }

/** The stretch of a stream that is still in memory, addressed by offset in the whole stream. */
export class Spool {
  /** The bytes from `start` to `#plainStart`, deflated. Strings, because a small buffer keeps a larger one alive. */
  #blocks: string[] = []
  #blockBytes = 0
  #plainStart = 0
  #buffer: Buffer = Buffer.alloc(0)
  start = 0
  end = 0

  get heldBytes(): number {
    return this.#blockBytes + this.end - this.#plainStart
  }

  get isCompressed(): boolean {
    return this.#blockBytes > 0
  }

  append(chunk: Buffer): void {
    const used = this.end - this.#plainStart
    if (used + chunk.length > this.#buffer.length) this.#move(0, Math.max(FIRST_BYTES, used * 2, used + chunk.length))
    chunk.copy(this.#buffer, used)
    this.end += chunk.length
  }

  /** It stays good whatever is done to the spool later: a small buffer is copied from, and a large one is never written over. */
  slice(from: number, to: number): Buffer {
    const view = this.#view(from, to)
    return this.#isSmall ? Buffer.from(view) : view
  }

  /** For a holder that may keep it long. A slice of a large spool would keep all of that alive. */
  copy(from: number, to: number): Buffer {
    return Buffer.from(this.#view(from, to))
  }

  /** All that it holds, once nothing more will be appended or compressed. */
  get rest(): Buffer {
    return this.#view(this.start, this.end)
  }

  trim(offset: number): void {
    if (offset <= this.start) return
    const rest = this.#view(offset, this.end)
    this.#buffer = rest.length <= SMALL_BYTES ? Buffer.from(rest) : this.#buffer.subarray(offset - this.#plainStart)
    this.#blocks = []
    this.#blockBytes = 0
    this.#plainStart = offset
    this.start = offset
  }

  /** Compresses bytes before `offset`, which will not be read for a while. A model's events shrink to a fraction. */
  compress(offset: number): void {
    const bytes = Math.min(offset - this.#plainStart, SMALL_BYTES)
    if (bytes < MIN_BLOCK_BYTES) return
    const block = deflateRawSync(this.#buffer.subarray(0, bytes), DEFLATE).toString('latin1')
    this.#blocks.push(block)
    this.#blockBytes += block.length
    const used = this.end - this.#plainStart
    if (this.#isSmall) {
      this.#buffer.copyWithin(0, bytes, used)
      this.#plainStart += bytes
    } else this.#move(bytes, used - bytes + FIRST_BYTES)
  }

  get #isSmall(): boolean {
    return this.#buffer.buffer.byteLength <= SMALL_BYTES
  }

  #view(from: number, to: number): Buffer {
    if (from < this.#plainStart) this.#expand()
    return this.#buffer.subarray(from - this.#plainStart, to - this.#plainStart)
  }

  /** Goes on in a new buffer, without the first `skipped` bytes. */
  #move(skipped: number, size: number): void {
    // Not from the shared pool: a long stream would keep a whole slab of it alive.
    const next = Buffer.allocUnsafeSlow(size)
    this.#buffer.copy(next, 0, skipped, this.end - this.#plainStart)
    this.#buffer = next
    this.#plainStart += skipped
  }

  #expand(): void {
    const deflated = Buffer.from(this.#blocks.join(''), 'latin1')
    const earlier = inflateRawSync(deflated, { ...DEFLATE, chunkSize: this.#plainStart - this.start + 1 })
    this.#buffer = Buffer.concat([earlier, this.#buffer.subarray(0, this.end - this.#plainStart)])
    this.#blocks = []
    this.#blockBytes = 0
    this.#plainStart = this.start
  }
}
