import { WorkQueue } from '../../base/async/queue.js'
import { memory } from '../../base/memory.js'
import { SEGMENT_BYTES } from '../record/pack.js'

/** A segment that is being loaded is in memory about three times over. */
const LOADS_AT_ONCE = 8

type Load = (answer: string, index: number) => Promise<Buffer>

interface Shared {
  readonly bytes: Promise<Buffer>
  readonly readers: Set<object>
  counted: boolean
}

/**
 * Lets any number of readers share one copy of a segment. A reader holds only a small piece, so a segment can be dropped
 * when memory is short, and is loaded again if its reader comes back for more.
 */
export class SharedSegments {
  readonly #load: Load
  readonly #loads = new WorkQueue(LOADS_AT_ONCE)
  /** The least recently read comes first. */
  readonly #shared = new Map<string, Shared>()

  constructor(load: Load) {
    this.#load = load
  }

  /** The pieces of a segment, from the offset `from` in it. */
  async *read(answer: string, index: number, from: number, pieceBytes: number): AsyncGenerator<Buffer> {
    const name = `${answer}/${index}`
    const reader = {}
    try {
      for (let at = from; at < SEGMENT_BYTES; at += pieceBytes) {
        const piece = await this.#join(name, answer, index, reader).then((bytes) =>
          Buffer.from(bytes.subarray(at, at + pieceBytes)),
        )
        if (piece.length > 0) yield piece
        if (piece.length < pieceBytes) return
      }
    } finally {
      const shared = this.#shared.get(name)
      if (shared?.readers.delete(reader) && shared.readers.size === 0) this.#drop(name)
    }
  }

  #join(name: string, answer: string, index: number, reader: object): Promise<Buffer> {
    const shared = this.#shared.get(name) ?? {
      bytes: this.#loads.run(() => this.#load(answer, index)).then((bytes) => this.#count(name, bytes)),
      readers: new Set(),
      counted: false,
    }
    shared.readers.add(reader)
    this.#shared.delete(name)
    this.#shared.set(name, shared)
    return shared.bytes
  }

  #count(name: string, bytes: Buffer): Buffer {
    for (const [other, { counted }] of this.#shared) {
      if (memory.caches.hasRoomFor(SEGMENT_BYTES)) break
      if (counted) this.#drop(other)
    }
    const shared = this.#shared.get(name)
    if (shared && !shared.counted) {
      shared.counted = true
      memory.caches.take(SEGMENT_BYTES)
    }
    return bytes
  }

  #drop(name: string): void {
    if (this.#shared.get(name)?.counted) memory.caches.give(SEGMENT_BYTES)
    this.#shared.delete(name)
  }
}
