import type { IncomingMessage, OutgoingHttpHeader, OutgoingHttpHeaders, ServerResponse } from 'node:http'
import { bufferOf } from '../../base/bytes.js'
import { Collector } from '../../http/collector.js'
import type { Reply } from '../../http/exchange.js'
import { endToEnd } from '../../http/headers.js'
import { headersNotIn, headersStillIn } from '../headers.js'
import type { MiddlewareRuntime } from '../runtime.js'
import type { ClientWriter } from './client-writer.js'
import { alwaysOpen, override } from './disconnect.js'

type Callback = () => void
type Head = OutgoingHttpHeaders | OutgoingHttpHeader[] | undefined

/**
 * Takes over a response, so that what the handler writes becomes a `Reply` and none of it reaches the client directly.
 * The handler does not learn that its client has left until it has finished: half an answer would leave the key in doubt.
 */
export class Interception {
  readonly #response: ServerResponse
  readonly #client: ClientWriter
  readonly #emit: ServerResponse['emit']
  readonly #collector = new Collector(() => this.#resume())
  readonly reply: Promise<Reply> = this.#collector.reply
  readonly #deadline: NodeJS.Timeout
  #started = false
  #over = false
  #paused = false
  #closeWithheld = false

  constructor(
    request: IncomingMessage,
    response: ServerResponse,
    client: ClientWriter,
    runtime: Pick<MiddlewareRuntime<never>, 'deadline'>,
  ) {
    this.#response = response
    this.#client = client
    this.#emit = response.emit
    const fail = (error?: Error): void => this.#fail(error ?? new Error('the handler broke off its answer'))
    this.#deadline = runtime.deadline(fail)
    const socket = alwaysOpen(request.socket, response, fail)
    // An HTTP/2 request has only a getter for its socket, and a pipelined response has no socket yet.
    if (!Reflect.set(request, 'socket', socket)) override(request, 'socket', socket)
    if (client.socket) Reflect.set(response, 'socket', socket)
    if (client.destroyed) this.#withholdClose(response.removeAllListeners('close'))
    const take = <Args extends unknown[]>(
      method: keyof ClientWriter['writers'],
      own: (...args: Args) => unknown,
    ): void => {
      const taken = (...args: Args): unknown =>
        client.writing ? Reflect.apply(client.writers[method], response, args) : (own(...args) ?? response)
      response[method] = taken as never
    }
    take('writeHead', (status: number, reason?: string | Head, head?: Head) =>
      this.#writeHead(status, typeof reason === 'string' ? head : (reason ?? head)),
    )
    take('flushHeaders', () => this.#start())
    take('write', (chunk: unknown, encoding?: unknown, done?: unknown) => this.#write(chunk, encoding, done))
    take('end', (chunk?: unknown, encoding?: unknown, done?: unknown) => this.#end(chunk, encoding, done))
    take('destroy', fail)
    const emit = (event: string | symbol, ...args: unknown[]): boolean => {
      if (event !== 'close' || this.#over) return this.#emit.call(response, event, ...args)
      client.closed()
      this.#withholdClose(response)
      return true
    }
    response.emit = emit
  }

  #writeHead(status: number, head: Head): void {
    if (this.#started || this.#over) return
    // Node would refuse it only on delivery, when it has been stored.
    if (!(status >= 200 && status <= 999)) throw new RangeError(`Invalid status code: ${status}`)
    const response = this.#response
    if (Array.isArray(head)) appendAll(response, head)
    else for (const name in head) response.setHeader(name, head[name] as OutgoingHttpHeader)
    response.statusCode = Math.trunc(status)
    this.#started = true
    override(response, 'headersSent', true)
    const all = endToEnd(response.getHeaders())
    const { earlier } = this.#client
    if (response.hasHeader('trailer')) this.#client.trailer = String(response.getHeader('trailer'))
    this.#client.earlier = headersStillIn(earlier, all)
    this.#collector.start(response.statusCode, headersNotIn(all, earlier))
  }

  // Through the response, because later middleware wraps `writeHead` to add its headers at the last moment.
  #start(): void {
    if (!this.#started && !this.#over) this.#response.writeHead(this.#response.statusCode)
  }

  #write(chunk: unknown, encoding: unknown, done: unknown): boolean {
    const callback = [encoding, done].find(isCallback)
    const bytes = bytesOf(chunk, encoding)
    if (callback) process.nextTick(callback)
    if (this.#over) return true
    this.#start()
    // After its callback, a writer may fill the same buffer again.
    if (bytes.length > 0) this.#paused = !this.#collector.data(callback ? Buffer.from(bytes) : bytes)
    return !this.#paused
  }

  #end(chunk: unknown, encoding: unknown, done: unknown): void {
    if (this.#over) return
    const callback = [chunk, encoding, done].find(isCallback)
    if (chunk && chunk !== callback) this.#write(chunk, callback === encoding ? undefined : encoding, undefined)
    else this.#start()
    if (callback) this.#response.once('finish', callback)
    override(this.#response, 'writableEnded', true)
    this.#finish()
    this.#collector.end()
  }

  #fail(error: Error): void {
    if (this.#over) return
    this.#client.trailer = undefined
    ignoreLateHeaders(this.#response, this.#client)
    this.#finish()
    this.#collector.fail(error, true)
  }

  #finish(): void {
    this.#over = true
    clearTimeout(this.#deadline)
    if (this.#client.socket) Reflect.set(this.#response, 'socket', this.#client.socket)
    if (!this.#closeWithheld) return
    process.nextTick(() => {
      markClosed(this.#response, true)
      this.#response.emit('close')
    })
  }

  #withholdClose(response: ServerResponse): void {
    this.#closeWithheld = true
    markClosed(response, false)
  }

  #resume(): void {
    if (!this.#paused) return
    this.#paused = false
    process.nextTick(() => this.#response.emit('drain'))
  }
}

/** Makes a response that has been sent ignore a second answer. */
export function ignoreLateAnswer(response: ServerResponse): void {
  const ignore = (): ServerResponse => response
  Object.assign(response, { writeHead: ignore, write: ignore, end: ignore })
  ignoreLateHeaders(response, { headSent: true })
}

/** The app may yet answer, after Onceward has. That must not throw, where nobody would catch it. */
function ignoreLateHeaders(response: ServerResponse, client: Pick<ClientWriter, 'headSent'>): void {
  for (const method of ['setHeader', 'appendHeader', 'removeHeader'] as const) {
    const original = response[method]
    const unlessSent = (...args: unknown[]): ServerResponse =>
      client.headSent ? response : Reflect.apply(original, response, args)
    response[method] = unlessSent
  }
}

function markClosed(response: ServerResponse, closed: boolean): void {
  override(response, 'destroyed', closed)
  override(response, 'closed', closed)
}

/** Names and values in turn, or in pairs. They replace what was set before, and may repeat. */
function appendAll(response: ServerResponse, head: OutgoingHttpHeader[]): void {
  const list = (Array.isArray(head[0]) ? head.flat() : head) as string[]
  for (let at = 0; at < list.length; at += 2) response.removeHeader(list[at] as string)
  for (let at = 0; at < list.length; at += 2) response.appendHeader(list[at] as string, list[at + 1] as string)
}

function isCallback(value: unknown): value is Callback {
  return typeof value === 'function'
}

function bytesOf(chunk: unknown, encoding: unknown): Buffer {
  if (typeof chunk === 'string')
    return Buffer.from(chunk, typeof encoding === 'string' ? (encoding as BufferEncoding) : 'utf8')
  if (ArrayBuffer.isView(chunk)) return bufferOf(chunk)
  throw new TypeError('A chunk of a response must be a string, a Buffer or a Uint8Array.')
}
