import { setTimeout as sleep } from 'node:timers/promises'
import type { Outbound } from '../../http/exchange.js'
import { endToEnd, pairsOf } from '../../http/headers.js'
import { recordOf, withEarlierHeaders } from '../headers.js'
import type { FetchRequest } from './inbound.js'

const BODILESS = new Set([204, 205, 304])
/** @hono/node-server takes a failure of its first reads for the body's end. It reads them within one timer tick. */
const FAILURE_DELAY_MS = 10

/** Turns the guard's answer into a fetch `Response`. */
export class FetchOutbound implements Outbound {
  /** The headers that earlier middleware has set, once they have been asked for. */
  earlier: string[] | undefined
  readonly #client: FetchRequest<unknown>
  readonly #respond: (response: Response) => void
  #onClose: ((delivered: boolean) => void) | undefined

  constructor(client: FetchRequest<unknown>, respond: (response: Response) => void) {
    this.#client = client
    this.#respond = respond
  }

  get gone(): boolean {
    const { node, request } = this.#client
    return node?.outgoing.destroyed ?? request.signal.aborted
  }

  earlierHeaders(): string[] {
    const { earlier } = this.#client
    this.earlier ??= earlier ? endToEnd(recordOf(earlier())) : []
    return this.earlier
  }

  onClose(listener: (delivered: boolean) => void): void {
    this.#onClose = listener
    this.#whenGone(() => this.#closed(false))
  }

  send(status: number, headers: string[], body: Buffer): void {
    if (!BODILESS.has(status)) headers.push('content-length', String(body.length))
    this.#answer(status, headers, body as Uint8Array<ArrayBuffer>)
    this.#closed(true)
  }

  /** Resolves at once: nothing obliges the holder of a `Response` to read it, and a close must not wait for that. */
  async stream(status: number, headers: string[], chunks: AsyncIterable<Buffer>): Promise<void> {
    const iterator = chunks[Symbol.asyncIterator]()
    const read = (): Promise<IteratorResult<Buffer> | Error> =>
      iterator.next().catch((cause: unknown) => new Error('The answer was cut short.', { cause }))
    // The first read starts now: an iterator that never started cannot be told that its reader has left.
    let first: ReturnType<typeof read> | undefined = read()
    const end = (delivered: boolean): void => {
      if (!delivered) iterator.return?.().catch(() => {})
      this.#closed(delivered)
    }
    const pull = async (controller: ReadableStreamDefaultController<Buffer>): Promise<void> => {
      const next = await (first ?? read())
      first = undefined
      if (next instanceof Error || this.gone) {
        end(false)
        controller.error(
          await sleep(FAILURE_DELAY_MS, next instanceof Error ? next : new Error('The client has left.')),
        )
      } else if (next.done) {
        end(true)
        controller.close()
      } else controller.enqueue(next.value)
    }
    this.#whenGone(() => end(false))
    this.#answer(status, headers, new ReadableStream({ pull, cancel: (): void => end(false) }, { highWaterMark: 0 }))
    if (BODILESS.has(status)) end(false)
  }

  #answer(status: number, list: string[], body: BodyInit): void {
    const headers = new Headers(pairsOf(withEarlierHeaders(this.earlierHeaders(), list)))
    this.#respond(new Response(BODILESS.has(status) ? null : body, { status, headers }))
  }

  #whenGone(listener: () => void): void {
    const { node, request } = this.#client
    if (this.gone) listener()
    else if (node) node.outgoing.once('close', () => node.outgoing.writableFinished || listener())
    else request.signal.addEventListener('abort', listener, { once: true })
  }

  #closed(delivered: boolean): void {
    this.#onClose?.(delivered)
    this.#onClose = undefined
  }
}
