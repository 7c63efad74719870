import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from 'node:http'
import { Hold, SMALL_BYTES } from '../../base/memory.js'
import { type Refusal, refuse } from '../../errors.js'
import { Arrival } from '../../http/body/arrival.js'
import { tooLarge } from '../../http/content.js'
import type { RouteTable } from '../../http/routes/table.js'
import { recordOf } from '../headers.js'
import { BodyCopy } from '../node/body-copy.js'
import { bodyIsGone } from '../request-body.js'
import type { Sourced } from '../runtime.js'

/** Node's own request and response, as @hono/node-server gives them. */
export interface NodeBindings {
  readonly incoming: IncomingMessage
  readonly outgoing: ServerResponse
}

export interface FetchRequest<Source> {
  readonly source: Source
  readonly request: Request
  /** What `request` stands for. Its body is far cheaper to get from here, and is there even after a parser. */
  readonly node?: NodeBindings | undefined
  /** The headers that earlier middleware has set. */
  readonly earlier?: () => Headers
  /** The body, where the framework has read it and kept it. */
  readonly cached?: () => Promise<ArrayBuffer> | undefined
}

/** A fetch `Request`. */
export class FetchInbound<Source> implements Sourced<Source> {
  readonly method: string
  readonly url: string
  readonly headers: IncomingHttpHeaders
  readonly peer = undefined
  readonly source: Source
  readonly request: IncomingMessage | undefined
  readonly hold: Hold = new Hold()
  /** Whether `readBody` has used up the request's own body. */
  tookBody = false
  readonly #routeTable: RouteTable
  readonly #given: FetchRequest<Source>

  constructor(routeTable: RouteTable, given: FetchRequest<Source>) {
    const { url, method, headers } = given.request
    const hostAt = url.indexOf('//') + 2
    const pathAt = url.indexOf('/', hostAt)
    this.method = method
    this.url = url.slice(pathAt)
    this.headers = recordOf(headers)
    // Only a request that came over HTTP/1 has the header.
    this.headers.host ??= url.slice(hostAt, pathAt)
    this.source = given.source
    this.request = given.node?.incoming
    this.#routeTable = routeTable
    this.#given = given
  }

  // `Headers` joins the values of a repeated header with a comma and a space.
  isRepeated(header: string): boolean {
    return this.headers[header]?.includes(', ') === true
  }

  readBody(limitBytes: number): Buffer | Refusal | Promise<Buffer | Refusal> {
    if (Number(this.headers['content-length']) > limitBytes) return tooLarge(limitBytes)
    const { node } = this.#given
    return (node && BodyCopy.of(node.incoming, limitBytes))?.whole(limitBytes, this.hold) ?? this.#read(limitBytes)
  }

  async #read(limitBytes: number): Promise<Buffer | Refusal> {
    const { request } = this.#given
    const cached = request.bodyUsed ? this.#given.cached?.() : undefined
    if (request.bodyUsed && !cached) {
      return bodyIsGone(this.#routeTable.match(this.method, this.url), this.headers, limitBytes)
    }
    this.tookBody = !cached && Number(this.headers['content-length']) <= SMALL_BYTES
    try {
      const whole = cached ?? (this.tookBody ? request.arrayBuffer() : undefined)
      // Any other body is read from a clone, so that one that is refused can still be passed on.
      const body = whole ? Buffer.from(await whole) : await readUpTo(request.clone(), this, limitBytes)
      return Buffer.isBuffer(body) && body.length > limitBytes ? tooLarge(limitBytes) : body
    } catch (cause) {
      return unreadable(cause)
    }
  }
}

/** Stops at the first chunk that goes past the limit. */
function readUpTo(
  { body }: Request,
  { hold, headers }: FetchInbound<unknown>,
  limitBytes: number,
): Promise<Buffer | Refusal> {
  const reader = body?.getReader()
  const chunks: Uint8Array[] = []
  let bytes = 0
  let settled = false
  return new Promise((resolve) => {
    const settle = (result: Buffer | Refusal): void => {
      settled = true
      arrival.stop()
      // Cancelling one of two copies settles only when the other ends, so it is not awaited.
      reader?.cancel().catch(() => {})
      resolve(result)
    }
    const read = async (): Promise<void> => {
      do {
        const chunk = (await reader?.read())?.value
        if (settled) return
        if (chunk) chunks.push(chunk)
        bytes += chunk?.length ?? 0
        if (!chunk || bytes > limitBytes) return settle(Buffer.concat(chunks))
      } while (arrival.grew(bytes))
    }
    const resume = (): void => void read().catch((cause: unknown) => settle(unreadable(cause)))
    const arrival = new Arrival(hold, headers, { resume, giveUp: settle })
    resume()
  })
}

function unreadable(cause: unknown): Refusal {
  return refuse('bad_request', { detail: 'The request body could not be read to its end.', cause })
}
