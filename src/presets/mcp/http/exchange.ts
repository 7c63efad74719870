import { type Answer, readBody } from '../../../engine/answer.js'
import type { Meta } from '../../../engine/record/record.js'
import type { Head } from '../../../http/client/call.js'
import { Collector } from '../../../http/collector.js'
import type { Reply } from '../../../http/exchange.js'
import { describesBytes, EFFECT_HEADER, headerIn, mediaType, pairsOf, UNCOMPRESSED } from '../../../http/headers.js'
import { answerHeaders, upstreamHeaders } from '../../../http/proxy/forwarding.js'
import type { Upstream } from '../../../http/proxy/upstream.js'
import type { NodeInbound } from '../../../http/server/node-inbound.js'
import { eventsOf, MAX_SERVER_MESSAGE_BYTES } from '../../json-rpc/events.js'
import { Message } from '../../json-rpc/message.js'

export const SESSION_HEADER = 'mcp-session-id'
export const EVENT_STREAM = 'text/event-stream'

/** A request that is on its way to the server. */
export interface Sent {
  readonly reply: Promise<Reply>
  abort(): void
}

/** Sends a request with the client's method, path and headers, and `added` in place of any namesakes. It has no time limit. */
export function sendAs(upstream: Upstream, inbound: NodeInbound, body: Buffer | undefined, added: string[] = []): Sent {
  const headers = upstreamHeaders(inbound.request, upstream.forwarding, [...added, ...UNCOMPRESSED])
  return send(upstream, inbound, body, headers)
}

/** Sends a message of Onceward's own, with the credentials and the session of a client's request. */
export function sendOwn(upstream: Upstream, inbound: NodeInbound, method: string, body: Buffer): Sent {
  const own = /^(mcp-(method|name|param-.*)|content-encoding|idempotency-key)$/i
  const all = pairsOf(upstreamHeaders(inbound.request, upstream.forwarding, UNCOMPRESSED))
  const headers = all.filter(([name]) => !own.test(name)).flat()
  return send(upstream, inbound, body, inbound.headers['mcp-method'] ? [...headers, 'mcp-method', method] : headers)
}

function send(upstream: Upstream, { method, url }: NodeInbound, body: Buffer | undefined, headers: string[]): Sent {
  const collector = new Collector(() => call.resume())
  const call = upstream.client.send(
    { method, target: upstream.pathFor(url), headers, body, silenceMs: 0 },
    {
      onHead: ({ status, rawHeaders }: Head): void => collector.start(status, answerHeaders(rawHeaders)),
      onData: (chunk: Buffer): boolean => collector.data(chunk),
      onEnd: (): void => collector.end(),
      onFailure: (cause: Error, sent: boolean): void => collector.fail(cause, sent),
    },
  )
  return { reply: collector.reply, abort: (): void => call.abort(new Error('the request is no longer wanted')) }
}

export function isEventStream({ status, headers }: Meta): boolean {
  return status === 200 && mediaType(headerIn(headers, 'content-type')) === EVENT_STREAM
}

/** The whole body. It rejects when that is cut short, or past the limit. */
export function bodyOf(answer: Answer): Promise<Buffer> {
  return readBody(answer.kind === 'whole' ? answer : { ...answer, chunks: limited(answer.chunks) })
}

async function* limited(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let bytes = 0
  for await (const chunk of chunks) {
    bytes += chunk.length
    if (bytes > MAX_SERVER_MESSAGE_BYTES) throw new Error(`the answer is over ${MAX_SERVER_MESSAGE_BYTES} bytes`)
    yield chunk
  }
}

/** The first response in an answer, in either form. */
export async function responseOf(answer: Answer): Promise<Message | undefined> {
  if (!isEventStream(answer.meta)) return Message.parse(await bodyOf(answer))
  for await (const { data } of eventsOf(answer)) {
    const message = Message.parse(data)
    if (message?.isResponse) return message
  }
  return undefined
}

/** The server's headers, for a body that may have been changed. */
export function headersOf({ headers }: Meta): string[] {
  const drops = (name: string, value: string): boolean =>
    name === 'content-length' || name === EFFECT_HEADER || describesBytes(name, value)
  return pairsOf(headers).flatMap(([name, value]) => (drops(name, value) ? [] : [name, value]))
}
