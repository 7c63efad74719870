import { randomUUID } from 'node:crypto'
import { NO_BYTES } from '../../../base/bytes.js'
import type { Answer } from '../../../engine/answer.js'
import type { Effect } from '../../../engine/execute.js'
import { refuse } from '../../../errors.js'
import type { App } from '../../../http/exchange.js'
import { EFFECT_HEADER, headerIn, OPERATION_HEADER } from '../../../http/headers.js'
import { isCrossOrigin } from '../../../http/policy/cors.js'
import { effectOf, isNotActedOn, type ProvesNothingRan } from '../../../http/policy/effect.js'
import type { NodeInbound } from '../../../http/server/node-inbound.js'
import type { NodeOutbound } from '../../../http/server/node-outbound.js'
import { eventOf, eventsOf, type ServerEvent } from '../../json-rpc/events.js'
import { ERRORS, errorResponse, Message } from '../../json-rpc/message.js'
import type { InterceptContext } from '../../preset.js'
import { type Channel, stored, type ToolCall } from '../call.js'
import { ASK_TIMEOUT_MS } from '../catalog.js'
import { CANCELLED, isStateless, PROGRESS } from '../protocol.js'
import { bodyOf, EVENT_STREAM, headersOf, isEventStream, responseOf, type Sent, sendAs, sendOwn } from './exchange.js'

/** A server that has ended a resumable stream early sends the result when the client comes back for it. */
const RESUME_MS = 60_000
/** After the response, the server gets this long to end its stream, so that the connection can be used again. */
const LINGER_MS = 2000
/** The transport's own refusals, such as that of a session which the server no longer knows. */
const REFUSED = new Set([400, 404, 405, 406, 413])

const provesNothingRan: ProvesNothingRan = (meta, body): boolean => REFUSED.has(meta.status) || isNotActedOn(meta, body)

/** One POST to the server's endpoint. */
export interface Post {
  readonly inbound: NodeInbound
  readonly outbound: NodeOutbound
  readonly app: App
  /** As the client sent it, and as it reads. */
  readonly body: Buffer
  readonly message: Message
}

/** A tool call on Streamable HTTP. The server answers with one JSON message, or with events that end in one. */
export class HttpChannel implements Channel {
  readonly #context: InterceptContext
  readonly #post: Post
  /** Resolves to whether the client's answer was written whole. */
  readonly #closed: Promise<boolean>
  #sent: Sent | undefined
  /** The head of the server's answer, and the event that held its response. */
  #head: { readonly status: number; readonly headers: string[] } | undefined
  #responseEvent: ServerEvent | undefined
  #streaming: Promise<void> | undefined
  #over = false

  constructor(context: InterceptContext, post: Post) {
    this.#context = context
    this.#post = post
    this.#closed = new Promise((resolve) => post.outbound.onClose(resolve))
  }

  forward(call: ToolCall, operation: string): void {
    const { inbound, body } = this.#post
    this.#sent = sendAs(this.#context.upstream, inbound, body, [OPERATION_HEADER, operation])
    this.#hear(call, this.#sent)
      .catch(() => call.lost('connection_broken'))
      .finally(() => (this.#over = true))
  }

  pass(): void {
    this.#post.app.pass({ body: this.#post.body, unprotected: false })
  }

  stop(cancel: Buffer): void {
    const { inbound, message } = this.#post
    if (isStateless(message)) this.#sent?.abort()
    else setTimeout(sendOwn(this.#context.upstream, inbound, CANCELLED, cancel).abort, LINGER_MS).unref()
  }

  readonly ask = async (method: string, params: object): Promise<Message | undefined> => {
    const body = Buffer.from(JSON.stringify({ jsonrpc: '2.0', id: `onceward-${randomUUID()}`, method, params }))
    const sent = sendOwn(this.#context.upstream, this.#post.inbound, method, body)
    setTimeout(sent.abort, ASK_TIMEOUT_MS).unref()
    const reply = await sent.reply
    return 'meta' in reply ? responseOf(reply).catch(() => undefined) : undefined
  }

  notify(notification: Buffer): void {
    const { inbound, outbound } = this.#post
    // Progress is a courtesy, so a slow reader misses some.
    if (!inbound.headers.accept?.includes(EVENT_STREAM) || outbound.response.writableNeedDrain) return
    this.#streaming ??= this.#ownHeaders(EVENT_STREAM).then((headers) => this.#open(headers))
    this.#streaming = this.#streaming.then(() => this.#write(eventOf(notification)))
  }

  async respond(response: Buffer | undefined): Promise<boolean> {
    const { outbound } = this.#post
    await this.#streaming
    if (outbound.gone || outbound.response.writableEnded) return false
    if (this.#streaming) outbound.end(response && (this.#responseEvent?.withData(response) ?? eventOf(response)))
    else if (!response) outbound.send(202, [], NO_BYTES)
    else if (this.#head) outbound.send(this.#head.status, this.#head.headers, response)
    else outbound.send(200, await this.#ownHeaders('application/json'), response)
    return (await this.#closed) && response !== undefined
  }

  close(): void {
    if (this.#sent && !this.#over) setTimeout(this.#sent.abort, LINGER_MS).unref()
  }

  async #hear(call: ToolCall, sent: Sent): Promise<void> {
    const reply = await sent.reply
    if (reply.kind === 'unsent')
      return call.heard({ kind: 'none', refusal: refuse('upstream_unreachable', { cause: reply.cause }) })
    if (reply.kind === 'broken') return call.lost('connection_broken')
    return isEventStream(reply.meta) ? this.#hearEvents(call, reply) : this.#hearWhole(call, reply)
  }

  async #hearEvents(call: ToolCall, answer: Answer): Promise<void> {
    const { outbound } = this.#post
    this.#streaming ??= Promise.resolve(this.#open(headersOf(answer.meta)))
    let resumable = false
    for await (const event of eventsOf(answer)) {
      if (!call.running) continue
      const message = Message.parse(event.data)
      resumable ||= event.hasId
      if (message?.isResponse) {
        this.#responseEvent = event
        call.answered(message, declaredEffect(answer))
      } else if (message?.method !== PROGRESS || call.progressed(message)) await this.#write(event.bytes)
    }
    if (!resumable || call.gone || isStateless(this.#post.message)) return call.lost('connection_broken')
    if (!call.running) return
    call.left()
    call.doubtIn(RESUME_MS, 'connection_broken')
    outbound.end()
  }

  async #hearWhole(call: ToolCall, answer: Answer): Promise<void> {
    const { meta } = answer
    const body = await bodyOf(answer)
    const response = Message.parse(body)
    const head = { status: meta.status, headers: headersOf(meta) }
    if (meta.status < 300 && response?.isResponse) {
      if (!call.stopped) this.#head = head
      return call.answered(response, declaredEffect(answer))
    }
    const relay = (): Promise<boolean> => {
      this.#head = head
      return this.respond(body)
    }
    const effect = effectOf(meta, body, provesNothingRan)
    const declared = declaredEffect(answer)
    if (effect === 'unknown')
      return call.heard({ kind: effect, reason: declared ? 'reported' : 'gateway_error', relay })
    // After a 202 the result goes another way, as on the transport of 2024, and so the call cannot be followed.
    if (effect === 'none' || (meta.status === 202 && !declared)) return call.heard({ kind: 'none', relay })
    const isAnswer = response?.isResponse && response.id !== undefined
    const error = errorResponse('0', ERRORS.internal, `The server answered this call with HTTP status ${meta.status}.`)
    call.heard({ ...stored(isAnswer ? response.bytes : error), relay })
  }

  async #ownHeaders(type: string): Promise<string[]> {
    const { inbound } = this.#post
    const headers = ['content-type', type, 'cache-control', 'no-store']
    return isCrossOrigin(inbound) ? this.#context.guard.cors.fit(inbound, headers) : headers
  }

  #open(headers: string[]): void {
    const { outbound } = this.#post
    if (outbound.gone || outbound.response.headersSent) return
    outbound.response.writeHead(200, headers)
    outbound.flushHead()
  }

  async #write(bytes: Buffer): Promise<void> {
    const { outbound } = this.#post
    if (!outbound.gone && !outbound.response.writableEnded && !outbound.response.write(bytes)) await outbound.drained()
  }
}

/** What the server says in `Onceward-Effect`, if it sends that. */
function declaredEffect({ meta }: Answer): Effect | undefined {
  return headerIn(meta.headers, EFFECT_HEADER) === undefined ? undefined : effectOf(meta, undefined)
}
