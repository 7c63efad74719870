import { type Answer, readBody } from '../../engine/answer.js'
import { inspection } from '../../http/body/inspection.js'
import { Content } from '../../http/content.js'
import type { Inbound } from '../../http/exchange.js'
import { describesBytes, headerIn, mediaType, pairsOf } from '../../http/headers.js'
import { rewriting } from '../../http/policy/fingerprint.js'
import type { Route } from '../../http/routes/route.js'
import type { RouteSettings } from '../../http/routes/settings.js'
import { eventsOf, MAX_SERVER_MESSAGE_BYTES } from './events.js'
import { Message } from './message.js'

/** Makes a route leave a request's `id` out of the comparison, and give each replay the id of the request that gets it. */
export function asJsonRpc(route: Route, settings: RouteSettings): Route {
  const { fingerprint } = route
  return {
    ...route,
    // One path serves every method, and those that only read have no key.
    requiresKey: settings.requires_idempotency ?? false,
    fingerprint:
      fingerprint &&
      ((inbound: Inbound, content: Content): string => {
        // A replay needs the id, and by then the thread will have gone on to another body.
        if (content.findings) idOf(content, null)
        return fingerprint(inbound, comparable(inbound, content))
      }),
    rewriteReplay: withIdOf,
  }
}

const idOf = inspection('presets/json-rpc/route.js#idOf', ({ bytes }, _: null) => Message.parse(bytes)?.id)
const comparable = rewriting('presets/json-rpc/route.js#comparable', withoutId)

function withoutId(content: Content): Content {
  const request = Message.parse(content.bytes)
  return request?.id === undefined ? content : new Content(request.withId('0'))
}

async function withIdOf(answer: Answer, content: Content): Promise<Answer> {
  const id = idOf(content, null)
  const { status, headers } = answer.meta
  if (id === undefined || headerIn(headers, 'content-encoding')) return answer
  const kept = pairsOf(headers).filter(([name, value]) => name !== 'content-length' && !describesBytes(name, value))
  const meta = { status, headers: kept.flat() }
  if (mediaType(headerIn(headers, 'content-type')) === 'text/event-stream') {
    return { kind: 'stream', meta, length: undefined, chunks: eventsWithId(answer, id) }
  }
  if (answer.kind === 'stream' && (answer.length ?? 0) > MAX_SERVER_MESSAGE_BYTES) return answer
  const body = await readBody(answer)
  return { kind: 'whole', meta, body: responseWithId(body, id) ?? body }
}

async function* eventsWithId(answer: Answer, id: string): AsyncGenerator<Buffer> {
  for await (const event of eventsOf(answer)) {
    const response = responseWithId(event.data, id)
    yield response ? event.withData(response) : event.bytes
  }
}

function responseWithId(bytes: Buffer, id: string): Buffer | undefined {
  const message = Message.parse(bytes)
  return message?.isResponse && message.fields.id !== null ? message.withId(id) : undefined
}
