import { NO_BYTES } from '../../../base/bytes.js'
import type { Answer } from '../../../engine/answer.js'
import type { Description } from '../../../engine/record/description.js'
import { digest } from '../../../engine/record/identity.js'
import { RECORD_VERSION } from '../../../engine/record/record.js'
import { isRefusal, PROBLEMS, type Refusal, refuse } from '../../../errors.js'
import { describeRequest } from '../../../http/doubt/description.js'
import type { App, Inbound, PassThrough, Reply } from '../../../http/exchange.js'
import { headerOf } from '../../../http/headers.js'
import { ANYONE, type Caller } from '../../../http/policy/callers.js'
import { targetOf } from '../../../http/policy/fingerprint.js'
import { concretePath, pathOf } from '../../../http/routes/path.js'
import type { Route } from '../../../http/routes/route.js'
import type { NodeInbound } from '../../../http/server/node-inbound.js'
import type { NodeOutbound } from '../../../http/server/node-outbound.js'
import { eventsOf } from '../../json-rpc/events.js'
import { ERRORS, errorResponse, Message } from '../../json-rpc/message.js'
import type { InterceptContext, Interceptor } from '../../preset.js'
import type { ToolCall } from '../call.js'
import { keyOf } from '../identity.js'
import { ToolPolicy } from '../policy.js'
import { CALL, CANCELLED, isStateless, LIST, withStatus } from '../protocol.js'
import { CancelRelay } from './cancels.js'
import { HttpChannel, type Post } from './channel.js'
import { bodyOf, headersOf, isEventStream, SESSION_HEADER, sendAs } from './exchange.js'
import { type Posted, readPosted } from './request.js'

/** No notification can name a call of the stateless protocol: closing its stream is the cancel. */
const STATELESS = 'stateless'
/** How long a call may still be answered after its session has ended, before it is in doubt. */
const LAST_RESPONSE_MS = 1000

/** Gives what to send in the place of a response. */
type Rewrite = (response: Message) => Buffer | Promise<Buffer>

/** The policy before a server on Streamable HTTP, on any path. A request that is no JSON-RPC goes to the guard. */
export class McpInterceptor implements Interceptor {
  readonly #context: InterceptContext
  readonly #policy: ToolPolicy
  readonly #cancels: CancelRelay

  constructor(context: InterceptContext) {
    const { guard, settings, upstream, resolve } = context
    this.#context = context
    this.#policy = new ToolPolicy({
      engine: guard.options.engine,
      settings: settings.mcp,
      timeoutMs: upstream.timeoutMs,
      resolve,
    })
    this.#cancels = new CancelRelay(guard.options.engine.records, this.#policy)
  }

  handle(inbound: NodeInbound, outbound: NodeOutbound, app: App): void | Promise<void> {
    const { method, headers } = inbound
    if (method === 'POST' && /json/i.test(headers['content-type'] ?? 'json')) return this.#post(inbound, outbound, app)
    if (!headers[SESSION_HEADER]) return this.#context.guard.handle(inbound, outbound, app)
    if (method === 'GET' && headers['last-event-id']) return this.#resume(inbound, outbound)
    if (method === 'DELETE') this.#endSession(inbound)
    return app.pass({ unprotected: false })
  }

  async close(): Promise<void> {
    await this.#policy.close()
    await this.#cancels.close()
  }

  async #post(inbound: NodeInbound, outbound: NodeOutbound, app: App): Promise<void> {
    const route = this.#routeOf(inbound)
    const body = await inbound.readBody(route.maxBodyBytes)
    if (!Buffer.isBuffer(body)) return refuseUnread(outbound, body)
    const posted = await readPosted(inbound, body, route)
    if (isRefusal(posted)) return refuseUnread(outbound, posted)
    const { message } = posted
    if (message?.fields.jsonrpc === undefined)
      return this.#context.guard.handle(withBody(inbound, body), outbound, passingBody(app, body))

    const { method } = message
    const post = { inbound, outbound, app, body, message }
    if (method === LIST) {
      const audience = this.#audienceOf(inbound)
      return this.#relay(inbound, outbound, body, (response) => this.#policy.catalog.listed(audience, response))
    }
    if (method === CANCELLED && !(await this.#cancelled(post))) return outbound.send(202, [], NO_BYTES)
    if (method === CALL) {
      const audience = this.#audienceOf(inbound)
      const key = headerOf(inbound.headers, 'idempotency-key')
      if (this.#policy.protects(message, audience, key)) return this.#call(post, posted, audience, key)
    }
    app.pass({ body, unprotected: false })
  }

  async #call(
    post: Post,
    { content, argumentsDigest }: Posted,
    audience: string,
    key: string | undefined,
  ): Promise<void> {
    const { inbound, outbound, message: request } = post
    const identified: Caller | Refusal = (await this.#context.guard.options.identify?.(inbound)) ?? ANYONE
    if ('kind' in identified) return this.#context.guard.refuse(inbound, outbound, identified)
    const { tenant, principal } = identified
    const route = this.#routeOf(inbound)
    const { policy, failsOpen } = route
    const session = headerOf(inbound.headers, SESSION_HEADER)
    const facts = (): Partial<Description> => {
      const sent = { kind: 'protectable', key: keyOf(request, key), fingerprint: '', body: post.body } as const
      const described = { content, ...sent }
      return describeRequest({ route, others: [], inbound, request: described, caller: identified, credentials }, true)
    }
    const credentials = this.#credentialsOf(inbound, principal)
    const caller = { tenant, credentials, server: serverOf(inbound), session, key, policy, failsOpen, facts }
    const stateless = isStateless(request)
    const connection = stateless ? STATELESS : this.#connectionOf(inbound, audience)
    const channel = new HttpChannel(this.#context, post)
    const opened = (call: ToolCall): void => {
      if (session && !stateless) this.#cancels.watch(call)
      outbound.onClose((delivered) => {
        if (delivered) return
        if (!stateless) call.left()
        else if (call.cancel(this.#policy.stops(call, undefined))) channel.stop(NO_BYTES)
      })
    }
    await this.#policy.take(
      { request, argumentsDigest, caller, audience, connection, shared: !stateless && !session, channel },
      opened,
    )
  }

  /** Resolves to whether the server is to hear of it. */
  async #cancelled({ inbound, message }: Post): Promise<boolean> {
    const connection = this.#connectionOf(inbound)
    const id = message.tokenAt(['params', 'requestId'])
    const { reason } = message.params
    const isHere = this.#policy.callsWith(connection, id).length > 0
    const passes = this.#policy.cancelled(connection, id, reason)
    return isHere || !id || !inbound.headers[SESSION_HEADER] ? passes : this.#cancels.relay(connection, id, reason)
  }

  /** A server drops the calls of a session that ends, and may leave their requests hanging. */
  #endSession(inbound: NodeInbound): void {
    const connection = this.#connectionOf(inbound)
    for (const call of this.#policy.openCalls) {
      if (call.incoming.connection !== connection) continue
      call.left()
      if (call.running) call.doubtIn(LAST_RESPONSE_MS, 'connection_broken')
    }
  }

  /** A stream that the client takes up again may bring the result of a call whose own stream has ended. */
  #resume(inbound: NodeInbound, outbound: NodeOutbound): Promise<void> {
    const connection = this.#connectionOf(inbound)
    return this.#relay(inbound, outbound, undefined, async (response) => {
      const { id } = response
      const call = this.#policy.callsWith(connection, id).find(({ running }) => running)
      call?.left()
      call?.answered(response)
      await call?.ended
      if (id !== undefined && !outbound.gone) this.#policy.resumed(connection, id)
      return call ? withStatus(response, 'executed') : response.bytes
    })
  }

  /** Passes a request on, and its answer back with each response rewritten. */
  async #relay(
    inbound: NodeInbound,
    outbound: NodeOutbound,
    body: Buffer | undefined,
    rewrite: Rewrite,
  ): Promise<void> {
    const sent = sendAs(this.#context.upstream, inbound, body)
    outbound.onClose(sent.abort)
    const reply = await sent.reply
    if (reply.kind === 'broken') return outbound.abort()
    if (reply.kind === 'unsent')
      return this.#context.guard.refuse(inbound, outbound, refuse('upstream_unreachable', { cause: reply.cause }))
    const { meta } = reply
    if (isEventStream(meta)) return outbound.stream(meta.status, headersOf(meta), rewritten(reply, rewrite))
    const bytes = await bodyOf(reply).catch(() => undefined)
    if (!bytes) return outbound.abort()
    const response = Message.parse(bytes)
    outbound.send(meta.status, headersOf(meta), response?.isResponse ? await rewrite(response) : bytes)
  }

  #routeOf({ url }: Inbound): Route {
    return this.#context.guard.options.routeTable.match('POST', url) as Route
  }

  /** A session id is no credential, and neither are the headers that repeat a call's arguments. */
  #credentialsOf(inbound: Inbound, principal?: string): string {
    const headers: Inbound['headers'] = {}
    for (const name in inbound.headers) if (!name.startsWith('mcp-')) headers[name] = inbound.headers[name]
    const named = this.#routeOf(inbound).callerOf(withBody(inbound, NO_BYTES, headers), principal, RECORD_VERSION)
    // The server turns away pages of other origins, and is not asked about a replay.
    return `${named}\n${headers.origin ?? ''}`
  }

  #audienceOf(inbound: Inbound): string {
    return digest(`${serverOf(inbound)}\n${this.#credentialsOf(inbound)}`)
  }

  #connectionOf(inbound: Inbound, audience: string = this.#audienceOf(inbound)): string {
    return digest(`${audience}\n${inbound.headers[SESSION_HEADER] ?? ''}`)
  }
}

function serverOf(inbound: Inbound): string {
  const path = pathOf(inbound.url)
  return targetOf(inbound, true).host + concretePath(path) + inbound.url.slice(path.length)
}

async function* rewritten(answer: Answer, rewrite: Rewrite): AsyncGenerator<Buffer> {
  for await (const event of eventsOf(answer)) {
    const message = Message.parse(event.data)
    const bytes = message?.isResponse && (await rewrite(message))
    yield bytes && bytes !== message.bytes ? event.withData(bytes) : event.bytes
  }
}

function refuseUnread(outbound: NodeOutbound, { code, detail }: Refusal): void {
  outbound.send(
    PROBLEMS[code].status,
    ['content-type', 'application/json'],
    errorResponse('null', ERRORS.request, detail),
  )
}

/** A request whose body has been read already. */
function withBody(inbound: Inbound, body: Buffer, headers: Inbound['headers'] = inbound.headers): Inbound {
  const { method, url, peer, request } = inbound
  const isRepeated = (name: string): boolean => inbound.isRepeated(name)
  return { method, url, headers, peer, request, isRepeated, readBody: (): Buffer => body }
}

function passingBody(app: App, body: Buffer): App {
  return {
    pass: (passThrough: PassThrough): void => app.pass({ ...passThrough, body }),
    call: (...given: Parameters<App['call']>): Promise<Reply> => app.call(...given),
  }
}
