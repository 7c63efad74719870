import { createHash, type Hash } from 'node:crypto'
import type { Cancel } from '../../base/async/clock.js'
import { within } from '../../base/async/deadline.js'
import { Hold, type MemoryPool, memory } from '../../base/memory.js'
import { messageOf } from '../../errors.js'
import type { Stream } from '../answer.js'
import type { EngineContext } from '../context.js'
import { type Captured, unfinishedTtlMs } from '../owner/commit.js'
import type { Lease } from '../owner/lease.js'
import { SEGMENT_BYTES } from '../record/pack.js'
import { answerName } from './segments.js'
import { Spool } from './spool.js'

/** How much of an answer is held in memory while the store is down. Past it the answer is not kept. */
const MAX_UNSAVED_BYTES = 32 * SEGMENT_BYTES
/** After a segment failed to save, the stream flows for this long before it waits on the store again. */
const SAVE_RETRY_MS = 2000
/** How long a source is paused when memory is short. The work is under way, so its answer then goes on regardless. */
export const PAUSE_MS = { live: 1000, download: 10_000 } as const
/** A source with smaller chunks is slower than its reader. Pausing it would save no memory, and make it stutter. */
const FAST_CHUNK_BYTES = 16 * 1024
/** What the first caller holds while its client is stalled. */
const PIECE_BYTES = 64 * 1024
/** A spool has room to grow, and is copied when it is saved. */
const SPOOL_COST = 3
/** A stream that is being stored holds up the next for this long at most, so all reach the journal if the store hangs. */
const ENDING_TURN_MS = 250

/**
 * Takes in a streamed answer at the upstream's pace: whole segments go to storage, and what follows the last one
 * is published as numbered chunks for duplicates. The first caller reads at its own pace, from memory while it
 * keeps up and from the segments when it does not.
 */
export class Capture {
  readonly #context: EngineContext
  readonly #lease: Lease
  readonly #source: Stream
  readonly #answer: string
  readonly #spool = new Spool()
  readonly #memory = new Hold()
  readonly #pool: MemoryPool
  readonly #hash: Hash = createHash('sha256')
  #keeping: boolean
  #segments = 0
  #savedBytes = 0
  #saveAt = 0
  #published = { segments: 0, chunks: 0, offset: 0 }
  #cancelPublish: Cancel | undefined
  #readOffset = 0
  /** A first caller that keeps up is given each chunk as it came, with no copy. */
  #latest: Buffer | undefined
  #outcome: 'durable' | Error | undefined
  readonly #waiting: (() => void)[] = []

  constructor(context: EngineContext, lease: Lease, source: Stream) {
    this.#context = context
    this.#lease = lease
    this.#source = source
    this.#pool = source.length === undefined ? memory.streams : memory.answers
    this.#answer = answerName(lease.hash, lease.identity.owner)
    this.#keeping = (source.length ?? 0) <= context.maxAnswerBytes
  }

  /** Reads the source to its end. Rejects when the source does. */
  async drain(): Promise<void> {
    const spool = this.#spool
    this.#schedulePublish()
    try {
      for await (const chunk of this.#source.chunks) {
        this.#hash.update(chunk)
        spool.append(chunk)
        this.#latest = chunk
        this.#notify()
        if (spool.end > this.#context.maxAnswerBytes) this.#keeping = false
        if (this.#keeping && spool.end - spool.start > SEGMENT_BYTES) await this.#saveSegments()
        if (this.#keeping) this.#schedulePublish()
        else await this.#keepPaceWithReader()
        if (chunk.length < FAST_CHUNK_BYTES) this.#count()
        else await this.#makeRoom()
      }
    } finally {
      this.#cancelPublish?.()
    }
  }

  /** Gives the drained answer to `store`. Streams that must be inflated for that take turns, if many end together. */
  store<Result>(store: (captured: Captured) => Promise<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      const begin = (): Promise<unknown> =>
        store({
          bytes: this.#spool.end,
          sha256: this.#hash.digest('base64url'),
          savedSegments: this.#segments,
          savedBytes: this.#savedBytes,
          rest: this.#keeping ? this.#spool.rest : undefined,
        }).then(resolve, reject)
      const { clock, endings } = this.#context
      if (this.#spool.isCompressed) endings.run(() => within(clock, ENDING_TURN_MS, begin)).catch(() => {})
      else void begin()
    })
  }

  /** Lets the first caller's stream end, or breaks it. Then removes segments that no record points to. */
  async finish(outcome: 'durable' | Error, abandoned: boolean): Promise<void> {
    this.#outcome = outcome
    this.#memory.release()
    this.#notify()
    if (this.#segments === 0 || (this.#keeping && !abandoned)) return
    while (!abandoned && this.#readOffset < this.#segments * SEGMENT_BYTES) await this.#changed()
    await this.#context.segments.remove(this.#answer)
  }

  /** The first caller's view. */
  async *read(): AsyncGenerator<Buffer> {
    const spool = this.#spool
    const length = this.#source.length ?? Number.POSITIVE_INFINITY
    try {
      for (;;) {
        const offset = this.#readOffset
        // With a declared length the last byte ends the answer, so it waits for the commit.
        const visible = this.#outcome === 'durable' ? spool.end : Math.min(spool.end, length - 1)
        if (offset < spool.start) {
          for await (const piece of this.#context.segments.read(this.#answer, offset, spool.start))
            yield this.#pass(piece)
        } else if (offset < visible) yield this.#pass(this.#piece(offset, Math.min(visible, offset + PIECE_BYTES)))
        else if (this.#outcome === 'durable') return
        else if (this.#outcome) throw this.#outcome
        else await this.#changed()
      }
    } finally {
      this.#readOffset = Number.POSITIVE_INFINITY
      this.#notify()
    }
  }

  #piece(from: number, to: number): Buffer {
    const latest = this.#latest
    return to === this.#spool.end && to - from === latest?.length ? latest : this.#spool.copy(from, to)
  }

  #pass(piece: Buffer): Buffer {
    this.#readOffset += piece.length
    this.#notify()
    return piece
  }

  async #makeRoom(): Promise<void> {
    const pauseMs = this.#source.length === undefined ? PAUSE_MS.live : PAUSE_MS.download
    const bytes = SPOOL_COST * this.#spool.heldBytes
    if (!(await this.#memory.reserve(this.#pool, bytes, pauseMs))) this.#count()
  }

  #count(): void {
    this.#memory.resize(this.#pool, SPOOL_COST * this.#spool.heldBytes)
  }

  async #saveSegments(): Promise<void> {
    const spool = this.#spool
    const { clock, segments } = this.#context
    try {
      while (spool.end - spool.start > SEGMENT_BYTES && clock.monotonic() >= this.#saveAt) {
        const end = spool.start + SEGMENT_BYTES
        const ttlMs = unfinishedTtlMs(this.#context, this.#lease)
        this.#savedBytes += await segments.save(this.#answer, this.#segments, spool.slice(spool.start, end), ttlMs)
        this.#segments++
        spool.trim(end)
        this.#count()
      }
    } catch (error) {
      if (this.#saveAt === 0) {
        this.#context.warn(`The answer of operation ${this.#lease.hash} cannot be saved: ${messageOf(error)}`)
      }
      this.#saveAt = clock.monotonic() + SAVE_RETRY_MS
    }
    const unsaved = spool.end - spool.start
    const tooMuch = unsaved > MAX_UNSAVED_BYTES || (unsaved > SEGMENT_BYTES && this.#pool.isFarOverLimit)
    if (tooMuch) this.#keeping = false
  }

  // What is not kept exists only in memory, so from here on the first caller sets the pace.
  async #keepPaceWithReader(): Promise<void> {
    const spool = this.#spool
    while (spool.end - this.#readOffset > SEGMENT_BYTES) await this.#changed()
    spool.trim(Math.min(this.#readOffset, spool.end))
    this.#count()
  }

  #schedulePublish(): void {
    this.#cancelPublish ??= this.#context.clock.after(this.#lease.publishDelayMs, () => {
      this.#cancelPublish = undefined
      if (!this.#keeping) return
      if (this.#lease.publishing) this.#schedulePublish()
      else this.#publish()
    })
  }

  #publish(): void {
    const { meta, length } = this.#source
    const spool = this.#spool
    const clear = this.#published.segments !== this.#segments
    if (clear) this.#published = { segments: this.#segments, chunks: 0, offset: spool.start }
    const published = this.#published
    // An answer of declared length is a download, not a conversation: duplicates follow it segment by segment.
    const end = length === undefined ? Math.min(spool.end, spool.start + SEGMENT_BYTES) : published.offset
    const put =
      end > published.offset ? [{ name: String(published.chunks++), value: spool.slice(published.offset, end) }] : []
    published.offset = end
    const { segments, chunks } = published
    this.#lease.publish({ status: meta.status, headers: meta.headers, length, segments, chunks }, { clear, put })
    // What the first caller and the duplicates both have is needed again only when it is stored.
    spool.compress(Math.min(this.#readOffset, end))
  }

  #changed(): Promise<void> {
    return new Promise((resolve) => this.#waiting.push(resolve))
  }

  #notify(): void {
    while (this.#waiting.length > 0) this.#waiting.pop()?.()
  }
}
