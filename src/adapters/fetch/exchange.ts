import { bufferOf } from '../../base/bytes.js'
import { OncewardError } from '../../errors.js'
import type { App, PassThrough, Reply } from '../../http/exchange.js'
import { EFFECT_HEADER, endToEnd, OPERATION_HEADER, pairsOf, STATUS_HEADER, UNCOMPRESSED } from '../../http/headers.js'
import { sendProblem } from '../../http/problem.js'
import { isGuarded } from '../../http/routes/settings.js'
import { headersNotIn, headersStillIn, recordOf } from '../headers.js'
import type { FindKey } from '../request-body.js'
import type { MiddlewareRuntime } from '../runtime.js'
import { FetchInbound, type FetchRequest } from './inbound.js'
import { isNextRequest } from './next.js'
import { FetchOutbound } from './outbound.js'
import { replyFrom } from './reply.js'

/** One request, as a fetch-style framework has it. */
export interface FetchCall<Source> extends FetchRequest<Source> {
  /** Runs the handler, on this request in place of the first. */
  readonly next: (request: Request, claimed: boolean) => Promise<Response>
  /** The error that has ended a streamed answer early, where the framework ends the stream normally all the same. */
  readonly streamError?: () => Error | undefined
}

/** A request that passes through the middleware twice would otherwise wait for itself. */
const claimed = new WeakSet<Request>()

/** Puts a request through the guard. It answers a duplicate or a refused request itself, and calls `next` for any other. */
export function protect<Source>(runtime: MiddlewareRuntime<Source>, call: FetchCall<Source>): Promise<Response> {
  const { request } = call
  if (claimed.has(request)) return call.next(request, false)
  if (!isGuarded(request.method)) return passOn(call, undefined, false)
  return new Promise((resolve, reject) => new FetchExchange(runtime, call, resolve).run().catch(reject))
}

/** The handler, as the app that the guard protects. */
class FetchExchange<Source> implements App {
  readonly #runtime: MiddlewareRuntime<Source>
  readonly #call: FetchCall<Source>
  readonly #respond: (response: Response | Promise<Response>) => void
  readonly #inbound: FetchInbound<Source>
  readonly #outbound: FetchOutbound

  constructor(
    runtime: MiddlewareRuntime<Source>,
    call: FetchCall<Source>,
    respond: (response: Response | Promise<Response>) => void,
  ) {
    this.#runtime = runtime
    this.#call = call
    this.#respond = respond
    this.#inbound = new FetchInbound(runtime.routeTable, call)
    this.#outbound = new FetchOutbound(call, respond)
  }

  run(): Promise<void> {
    return this.#runtime.run(this.#inbound, this.#outbound, this).finally(() => this.#inbound.hold.release())
  }

  pass({ body, findKey, unprotected }: PassThrough): void {
    this.#respond(
      findKey
        ? this.#passSearching(findKey)
        : passOn(this.#call, this.#inbound.tookBody ? body : undefined, unprotected),
    )
  }

  call(body: Buffer, added: readonly string[]): Promise<Reply> {
    const { request, next, streamError } = this.#call
    // From here on the body is the app's memory, as it would be without Onceward.
    this.#inbound.hold.release()
    // It has a signal of its own, so that the handler goes on when the client leaves.
    const own = copyOf(request, { body: body as Uint8Array<ArrayBuffer> })
    for (const [name, value] of pairsOf(added.concat(UNCOMPRESSED))) own.headers.set(name, value)
    claimed.add(own)

    const earlier = this.#outbound.earlierHeaders()
    const headersOf = (response: Response): string[] => {
      const all = endToEnd(recordOf(response.headers))
      this.#outbound.earlier = headersStillIn(earlier, all)
      return headersNotIn(all, earlier)
    }
    return replyFrom(this.#runtime, { handle: (): Promise<Response> => next(own, true), headersOf, streamError })
  }

  /** Passes on a body that could not be read first. The handler's read of it fails if it has a key. */
  async #passSearching(findKey: FindKey): Promise<Response> {
    const { request, cached } = this.#call
    const read = request.bodyUsed ? await cached?.() : undefined
    let refusal = read && findKey(Buffer.from(read))
    const transform = (chunk: Uint8Array, controller: TransformStreamDefaultController): void => {
      refusal = findKey(bufferOf(chunk))
      if (refusal) throw new OncewardError(refusal)
      controller.enqueue(chunk)
    }
    try {
      const body = request.bodyUsed ? undefined : request.body?.pipeThrough(new TransformStream({ transform }))
      const response = refusal ? undefined : await passOn(this.#call, body, true)
      if (response && !refusal) return response
    } catch (error) {
      if (!refusal) throw error
    }
    return new Promise((respond) => refusal && sendProblem(new FetchOutbound(this.#call, respond), refusal))
  }
}

/** Runs the handler of a request that is not claimed. `body` replaces the request's own, which has been read. */
async function passOn(
  { request, next }: FetchCall<unknown>,
  body: Buffer | ReadableStream | undefined,
  unprotected: boolean,
): Promise<Response> {
  let passed = request
  if (body || request.headers.has(OPERATION_HEADER)) {
    const unread = (body as BodyInit | undefined) ?? (request.bodyUsed ? null : request.body)
    passed = copyOf(request, { signal: request.signal, body: unread, duplex: 'half' } as RequestInit)
    passed.headers.delete(OPERATION_HEADER)
  }
  const response = await next(passed, false)
  // What is no `Response` is left for the framework to report.
  if (!response?.headers || !(unprotected || response.headers.has(EFFECT_HEADER))) return response
  try {
    return labelled(response, unprotected)
  } catch {
    // One that came from `fetch` or `Response.redirect` has headers that cannot be changed.
    return labelled(new Response(response.body, response), unprotected)
  }
}

function labelled(response: Response, unprotected: boolean): Response {
  response.headers.delete(EFFECT_HEADER)
  if (unprotected) response.headers.set(STATUS_HEADER, 'unprotected')
  return response
}

/** A request with another body. A `NextRequest` stays one, and what wrappers have put on a request stays on it. */
function copyOf(request: Request, init: RequestInit): Request {
  const { url, method, headers } = request
  const Class: typeof Request = isNextRequest(request) ? Object.getPrototypeOf(request).constructor : Request
  const copy = new Class(url, { method, headers, ...init })
  for (const name of Object.keys(request)) Reflect.set(copy, name, Reflect.get(request, name))
  return copy
}
