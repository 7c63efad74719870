import type { IncomingMessage, OutgoingHttpHeader, OutgoingHttpHeaders, ServerResponse } from 'node:http'
import type { Refusal } from '../../errors.js'
import type { App, PassThrough, Reply } from '../../http/exchange.js'
import { EFFECT_HEADER, OPERATION_HEADER, STATUS_HEADER, UNCOMPRESSED } from '../../http/headers.js'
import { sendProblem } from '../../http/problem.js'
import { isGuarded } from '../../http/routes/settings.js'
import { NodeOutbound } from '../../http/server/node-outbound.js'
import type { MiddlewareRuntime } from '../runtime.js'
import { BodyCopy } from './body-copy.js'
import { ClientWriter } from './client-writer.js'
import { FrameworkInbound, type ParsedRequest } from './inbound.js'
import { Interception, ignoreLateAnswer } from './interception.js'

/** One request, as a framework on `node:http` has it. */
export interface NodeCall<Source> {
  readonly source: Source
  readonly request: IncomingMessage
  readonly response: ServerResponse
  /** As the client sent it, wherever the middleware is mounted. */
  readonly url: string
  /** What holds the headers that earlier middleware has set: the response, or the framework's wrapper of it. */
  readonly earlier: { getHeaders(): object }
  /** Runs the rest of the handlers, or with an error the error handlers. */
  readonly next: (error?: Error) => void
  /** Hears that Onceward has answered by itself, and that `next` will not be called. */
  readonly answered?: () => void
}

const CLAIMED = Symbol('onceward.claimed')

interface ClaimableRequest extends IncomingMessage {
  [CLAIMED]?: true
}

/** Puts a request through the guard. It answers a duplicate or a refused request itself, and calls `next` for any other. */
export function protect<Source extends ParsedRequest>(
  runtime: MiddlewareRuntime<Source>,
  call: NodeCall<Source>,
): void {
  const request: ClaimableRequest = call.request
  if ((call.source as unknown) === request) useHashTables(request, call.response)
  // A request that passes through the middleware twice would otherwise wait for itself.
  if (request[CLAIMED]) call.next()
  else {
    if (request.headers[OPERATION_HEADER] !== undefined) delete request.headers[OPERATION_HEADER]
    if (isGuarded(request.method)) new NodeExchange(runtime, call).run()
    else passOn(call)
  }
}

/**
 * Express changes the prototype of each request and response, and V8 then builds a new hidden class for every property
 * that is added to them. Deleting a property makes V8 use a hash table instead. Measured on Node 20, this halves the CPU
 * time of a protected request, from about 190 µs to 90.
 */
function useHashTables(request: IncomingMessage, response: ServerResponse): void {
  const { url } = request
  const { sendDate } = response
  if (Reflect.deleteProperty(request, 'url')) request.url = url
  if (Reflect.deleteProperty(response, 'sendDate')) response.sendDate = sendDate
}

/** The rest of a framework's handlers, as the app that the guard protects. */
class NodeExchange<Source extends ParsedRequest> implements App {
  readonly #runtime: MiddlewareRuntime<Source>
  readonly #call: NodeCall<Source>
  readonly #inbound: FrameworkInbound<Source>
  readonly #client: ClientWriter
  readonly #outbound: NodeOutbound<ClientWriter>
  /** Earlier middleware listens to the body. It waits meanwhile, or a later parser would find the body gone. */
  readonly #paused: boolean
  #handedOn = false

  constructor(runtime: MiddlewareRuntime<Source>, call: NodeCall<Source>) {
    const { source, request, response, url, earlier } = call
    this.#runtime = runtime
    this.#call = call
    this.#inbound = new FrameworkInbound(runtime.routeTable, source, request, url)
    this.#client = new ClientWriter(response, earlier.getHeaders() as OutgoingHttpHeaders)
    this.#outbound = new NodeOutbound(this.#client)
    this.#paused = request.readableFlowing === true && !request.readableDidRead
    if (this.#paused) request.pause()
  }

  async run(): Promise<void> {
    const { request, next, answered } = this.#call
    try {
      await this.#runtime.run(this.#inbound, this.#outbound, this)
    } catch (error) {
      // To a framework, `next` without an error means "run the handler".
      return next(error instanceof Error ? error : new Error('Onceward could not judge the request.', { cause: error }))
    } finally {
      this.#inbound.hold.release()
    }
    if (this.#handedOn) return
    request.resume()
    answered?.()
  }

  pass({ findKey, unprotected }: PassThrough): void {
    if (findKey && this.#inbound.search((chunk) => this.#refuse(findKey(chunk)))) return
    if (unprotected) this.#call.response.setHeader(STATUS_HEADER, 'unprotected')
    this.#handOn()
    passOn(this.#call)
  }

  call(_: Buffer, added: readonly string[]): Promise<Reply> {
    const { response, next } = this.#call
    const request: ClaimableRequest = this.#call.request
    const headers = added.concat(UNCOMPRESSED)
    request[CLAIMED] = true
    BodyCopy.drop(request)
    for (let at = 0; at < headers.length; at += 2) request.headers[headers[at] as string] = headers[at + 1]
    const { reply } = new Interception(request, response, this.#client, this.#runtime)
    this.#handOn()
    try {
      next()
    } catch (error) {
      response.destroy(error as Error)
    }
    return reply
  }

  /** Answers in the app's place, when a key turns up in a body that is being passed on. */
  #refuse(refusal: Refusal | undefined): Refusal | undefined {
    const { response } = this.#call
    if (!refusal || response.headersSent) return refusal
    response.removeHeader(STATUS_HEADER)
    sendProblem(this.#outbound, refusal)
    ignoreLateAnswer(response)
    return refusal
  }

  #handOn(): void {
    this.#handedOn = true
    // From here on the body is the app's memory, as it would be without Onceward.
    this.#inbound.hold.release()
    if (this.#paused) this.#call.request.resume()
  }
}

/** Runs the handlers of a request that is not claimed. Their answer goes to the client, all but `Onceward-Effect`. */
function passOn({ response, next }: NodeCall<unknown>): void {
  const { writeHead } = response
  const withoutEffect = (...args: unknown[]): ServerResponse => {
    if (!response.headersSent && response.hasHeader(EFFECT_HEADER)) response.removeHeader(EFFECT_HEADER)
    return Reflect.apply(writeHead, response, args.map(withoutEffectHeader))
  }
  response.writeHead = withoutEffect
  next()
}

/** `writeHead` takes its headers as an object, as pairs, or as names and values in turn. */
function withoutEffectHeader(head: unknown): unknown {
  const isOther = (name: unknown): boolean => String(name).toLowerCase() !== EFFECT_HEADER
  if (typeof head !== 'object' || head === null) return head
  if (Array.isArray(head)) {
    return head.filter((item: OutgoingHttpHeader, at) => isOther(Array.isArray(item) ? item[0] : head[at - (at % 2)]))
  }
  return Object.keys(head).every(isOther)
    ? head
    : Object.fromEntries(Object.entries(head).filter(([name]) => isOther(name)))
}
