import { type Duplex, pipeline, Readable } from 'node:stream'
import { codecs } from '../base/async/queue.js'
import { Hold, memory } from '../base/memory.js'
import { SEGMENT_BYTES } from '../engine/record/pack.js'
import type { Meta } from '../engine/record/record.js'
import { PAUSE_MS } from '../engine/streams/capture.js'
import { decoderFor, inflate } from './content.js'
import type { Reply } from './exchange.js'
import { headerIn, mustKeepBytes, valuesOf, without } from './headers.js'

const BUFFERED_BYTES = 64 * 1024
/** An answer that is gathered whole is in memory as chunks, and then as one buffer. */
const GATHERING_COST = 2
/** A short answer that inflates past this is kept compressed. */
const MAX_INFLATED_BYTES = 16 * 1024 * 1024

/**
 * Turns an answer that is pushed piece by piece into a `Reply`. A short answer is gathered whole, which is one write
 * to the store. One that is long, or of unknown length and not over at once, becomes a stream.
 *
 * A compressed answer is decoded, so that any client can read its replay, unless that would make a header untrue.
 */
export class Collector {
  readonly reply: Promise<Reply>
  readonly #resume: () => void
  readonly #memory = new Hold()
  #paused = false
  #resolve: ((reply: Reply | Promise<Reply>) => void) | undefined
  #meta: Meta = { status: 0, headers: [] }
  #length: number | undefined
  /** The `Content-Encoding`, if the answer may be decoded. */
  #coding: string | undefined
  #chunks: Buffer[] = []
  #bytes = 0
  #stream: Readable | undefined

  /** `resume` is called when data is wanted again, after `data` has returned false. */
  constructor(resume: () => void) {
    this.#resume = resume
    this.reply = new Promise((resolve) => {
      this.#resolve = resolve
    })
  }

  /** `headers` are the end-to-end ones. */
  start(status: number, headers: string[]): void {
    const declared = headerIn(headers, 'content-length')
    this.#length = declared === undefined || status === 204 || status === 304 ? undefined : Number(declared)
    this.#setMeta({ status, headers })
    const events = headerIn(headers, 'content-type')?.startsWith('text/event-stream')
    // An error is gathered, because its body may decide whether the key is freed.
    const gather = this.#length === undefined ? status >= 400 : this.#length <= SEGMENT_BYTES
    if (events || !gather) queueMicrotask(() => this.#openStream())
  }

  /** Returns false when the source should pause. */
  data(chunk: Buffer): boolean {
    this.#bytes += chunk.length
    if (this.#stream) return this.#stream.push(chunk)
    this.#chunks.push(chunk)
    if (this.#bytes <= SEGMENT_BYTES) return this.#makeRoom()
    this.#openStream()
    return true
  }

  /** `lateHeaders` join the headers of an answer that is gathered whole. */
  end(lateHeaders: readonly string[] = []): void {
    if (this.#length !== undefined && this.#bytes !== this.#length) {
      this.fail(new Error(`the answer ended after ${this.#bytes} of ${this.#length} bytes`), true)
      return
    }
    if (this.#stream) return void this.#stream.push(null)
    const body = this.#chunks.length === 1 ? (this.#chunks[0] as Buffer) : Buffer.concat(this.#chunks.splice(0))
    if (lateHeaders.length > 0) this.#setMeta({ ...this.#meta, headers: [...this.#meta.headers, ...lateHeaders] })
    const decoder = decoderFor(this.#coding, MAX_INFLATED_BYTES)
    this.#settle(decoder ? decodeWhole(this.#meta, body, decoder()) : { kind: 'whole', meta: this.#meta, body })
  }

  /** `sent` is false only when the request provably never left. */
  fail(cause: Error, sent: boolean): void {
    if (this.#stream) this.#stream.destroy(cause)
    else this.#settle({ kind: sent ? 'broken' : 'unsent', cause })
  }

  /** Room for the whole of a declared length, so that an answer waits once and not for each chunk. */
  #makeRoom(): boolean {
    if (this.#paused) return false
    const bytes = GATHERING_COST * Math.min(this.#length ?? this.#bytes, SEGMENT_BYTES)
    const room = this.#resolve === undefined || this.#memory.reserve(memory.answers, bytes, PAUSE_MS.download)
    if (room === true) return true
    this.#paused = true
    void room.then((granted) => {
      if (!granted && this.#resolve) this.#memory.resize(memory.answers, bytes)
      this.#paused = false
      this.#resume()
    })
    return false
  }

  #setMeta(meta: Meta): void {
    this.#meta = meta
    const { status, headers } = meta
    if (!headerIn(headers, 'content-encoding')) return
    this.#coding = mustKeepBytes(status, headers) ? undefined : valuesOf(headers, 'content-encoding').join()
  }

  #openStream(): void {
    if (!this.#resolve) return
    // The reader learns of a failure by iterating. The listener is for one that comes before it starts.
    const stream = new Readable({ read: this.#resume, highWaterMark: BUFFERED_BYTES }).on('error', () => {})
    for (const chunk of this.#chunks.splice(0)) stream.push(chunk)
    this.#stream = stream
    // The zstd decoder would hold a live answer back until its end.
    const decoder = this.#coding?.includes('zstd') ? undefined : decoderFor(this.#coding)
    if (!decoder) return void this.#settle({ kind: 'stream', meta: this.#meta, length: this.#length, chunks: stream })
    const chunks = pipeline(stream, decoder(), () => {})
    this.#settle({ kind: 'stream', meta: decoded(this.#meta), length: undefined, chunks })
  }

  #settle(reply: Reply | Promise<Reply>): void {
    this.#resolve?.(reply)
    this.#resolve = undefined
    this.#memory.release()
  }
}

function decoded({ status, headers }: Meta): Meta {
  return { status, headers: without(headers, 'content-encoding', 'content-length') }
}

/** An answer that does not decode is still the answer, and is kept as it came. */
async function decodeWhole(meta: Meta, body: Buffer, decoder: Duplex): Promise<Reply> {
  const plain = await codecs.run(() => inflate(body, decoder, MAX_INFLATED_BYTES))
  return Buffer.isBuffer(plain) && plain !== body
    ? { kind: 'whole', meta: decoded(meta), body: plain }
    : { kind: 'whole', meta, body }
}
