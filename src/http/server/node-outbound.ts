import type { ServerResponse } from 'node:http'
import { finished } from 'node:stream'
import { NO_BYTES } from '../../base/bytes.js'
import { Hold, memory } from '../../base/memory.js'
import type { Outbound } from '../exchange.js'
import { without } from '../headers.js'
import { extrasIn } from './extras.js'

/** A client that takes no bytes for this long is dropped. Its answer is stored all the same. */
const STALLED_READER_MS = 60_000
/** When memory is very short, a client that holds a whole answer and takes nothing for this long is dropped. */
const STALL_CHECK_MS = 2000
/** How long a connection that is to be closed stays open for the rest of a request that has had its answer. */
const LINGER_MS = 5000
/** Written in pieces of this size, a slow reader's progress can be seen. */
const PIECE_BYTES = 256 * 1024

/** As much of a `ServerResponse` as `NodeOutbound` uses. */
export interface ResponseWriter extends Pick<ServerResponse, 'req' | 'socket' | 'destroyed' | 'writableFinished'> {
  readonly shouldKeepAlive?: boolean
  readonly chunkedEncoding?: boolean
  statusMessage?: string
  writeHead(status: number, headers: string[]): unknown
  addTrailers?(trailers: [string, string][]): void
  /** An empty chunk sends the head. */
  write(chunk: Buffer): boolean
  end(chunk?: Buffer): unknown
  destroy(): unknown
  once(event: 'close', listener: () => void): unknown
  on(event: 'close' | 'drain', listener: () => void): this
  off(event: 'close' | 'drain', listener: () => void): this
}

/** A `node:http` response. */
export class NodeOutbound<Writer extends ResponseWriter = ServerResponse> implements Outbound {
  readonly response: Writer
  #stalledChecks = 0

  constructor(response: Writer) {
    this.response = response
  }

  get gone(): boolean {
    return this.response.destroyed
  }

  onClose(listener: (delivered: boolean) => void): void {
    const { response } = this
    if (response.destroyed) listener(false)
    else response.once('close', () => listener(response.writableFinished))
  }

  send(status: number, headers: string[], body: Buffer): void {
    if (status !== 204 && status !== 304) headers.push('content-length', String(body.length))
    if (status === 408) headers.push('connection', 'close')
    if (body.length > PIECE_BYTES) return void this.#sendLong(status, headers, body)
    this.#writeHead(status, headers)
    this.end(body)
  }

  async stream(status: number, headers: string[], chunks: AsyncIterable<Buffer> | Buffer[]): Promise<void> {
    const { response } = this
    try {
      this.#writeHead(status, headers)
      this.flushHead()
      for await (const chunk of chunks) {
        for (let at = 0; at < chunk.length && !response.destroyed; at += PIECE_BYTES) {
          if (!response.write(chunk.subarray(at, at + PIECE_BYTES))) await this.drained()
        }
        if (response.destroyed) return
      }
      this.end()
    } catch {
      this.abort()
    }
  }

  /** The body stays in memory until the client has taken it. */
  async #sendLong(status: number, headers: string[], body: Buffer): Promise<void> {
    const hold = new Hold()
    hold.resize(memory.answers, body.length)
    const check = setInterval(() => {
      if (this.#stalledChecks++ > 0 && memory.answers.isFarOverLimit) this.abort()
    }, STALL_CHECK_MS)
    await this.stream(status, headers, [body])
    clearInterval(check)
    hold.release()
  }

  #writeHead(status: number, headers: string[]): void {
    const { response } = this
    const extras = extrasIn(headers)
    if (!extras) return void response.writeHead(status, headers)
    if (extras.reason) response.statusMessage = extras.reason
    if (extras.trailers.length === 0) return void response.writeHead(status, extras.headers)
    // Only a chunked answer can carry trailers, and Node sends one when it is given no length.
    response.writeHead(status, without(extras.headers, 'content-length'))
    response.addTrailers?.(extras.trailers)
  }

  /** Sends the head now. Node's `flushHeaders` would encode its non-ASCII bytes a second time. */
  flushHead(): void {
    this.response.write(NO_BYTES)
  }

  /** Ends the answer, and discards the rest of the request, so that a client that is still sending gets to read it. */
  end(last?: Buffer): void {
    const { response } = this
    const { req } = response
    if (!req.complete) req.resume()
    if (req.complete || response.shouldKeepAlive !== false || response.chunkedEncoding) return void response.end(last)
    // Ending would close the connection on unread bytes, and the reset could overtake the answer.
    response.write(last ?? NO_BYTES)
    const linger = setTimeout(() => response.end(), LINGER_MS)
    finished(req, () => {
      clearTimeout(linger)
      response.end()
    })
  }

  /** Resolves when the client has taken what was written, or has been dropped. */
  drained(): Promise<void> {
    const { response } = this
    return new Promise((resolve) => {
      const done = (): void => {
        clearTimeout(stalled)
        this.#stalledChecks = 0
        response.off('drain', done).off('close', done)
        resolve()
      }
      const stalled = setTimeout(() => this.abort(), STALLED_READER_MS)
      if (response.destroyed) done()
      else response.on('drain', done).on('close', done)
    })
  }

  /** Ends the connection so that no client can take the answer for complete. */
  abort(): void {
    const { response } = this
    const { socket } = response
    // An HTTP/1.0 body ends where its connection does, so only a reset tells that it was cut.
    if (response.req.httpVersion === '1.0' && socket && !('encrypted' in socket) && socket.remotePort)
      socket.resetAndDestroy()
    else response.destroy()
  }
}
