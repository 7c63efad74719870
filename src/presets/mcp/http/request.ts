import { isRefusal, type Refusal } from '../../../errors.js'
import { decodeSmall, inflateLarge, roomToInflate } from '../../../http/body/decoding.js'
import { onThread } from '../../../http/body/examiner.js'
import { inspection } from '../../../http/body/inspection.js'
import { Content, decoderFor } from '../../../http/content.js'
import type { Inbound } from '../../../http/exchange.js'
import { QUOTE } from '../../../http/json/syntax.js'
import type { Route } from '../../../http/routes/route.js'
import { membersAt, type Span } from '../../json-rpc/edit.js'
import { Message, withoutBom } from '../../json-rpc/message.js'
import { argumentsDigestOf, KEY_NAMES } from '../identity.js'
import { VERSION_META } from '../protocol.js'

/** An object or a list of up to this size is kept whole in an outline. */
const MAX_KEPT_BYTES = 16 * 1024
/** At each depth, the larger objects whose members are looked at. Any other is left empty. */
const ENTERED = [['params'], ['arguments', '_meta']]
/** The members of a request that the policy reads. */
const READ = new Set([
  ...['jsonrpc', 'id', 'method', 'name', 'task', 'requestId', 'reason', 'progressToken', 'operation', 'outcome'],
  ...KEY_NAMES,
  VERSION_META,
])

export interface Posted {
  /** `undefined` for anything but a JSON object. Of a large message it is an outline, which is never sent on. */
  readonly message: Message | undefined
  readonly content: Content
  readonly argumentsDigest?: string | undefined
}

/** Reads a client's message. A large one goes to a thread, and only what the policy reads comes back. */
export async function readPosted(inbound: Inbound, body: Buffer, route: Route): Promise<Posted | Refusal> {
  const { maxBodyBytes } = route
  const small = await decodeSmall(inbound, body, maxBodyBytes)
  if (small) return { message: Message.parse(small), content: new Content(small) }
  const coded = decoderFor(inbound.headers['content-encoding']) !== undefined
  const refusal = coded && (await roomToInflate(inbound, body, maxBodyBytes))
  if (refusal) return refusal
  return onThread(body, coded ? maxBodyBytes : body.length, async (large) => {
    const plain = coded ? await inflateLarge(inbound, body, large, maxBodyBytes) : body
    if (isRefusal(plain)) return plain
    return large.examine((content) => {
      const { outline, argumentsDigest } = inspectLarge(content, null)
      // The claim needs the labels, and by then the thread will have gone on to another body.
      route.readLabels?.(inbound, content)
      return { message: Message.parse(Buffer.from(outline)), content, argumentsDigest }
    })
  })
}

const inspectLarge = inspection(
  'presets/mcp/http/request.js#inspectLarge',
  ({ bytes }: Content, _: null): { outline: string; argumentsDigest?: string } => {
    const json = withoutBom(bytes)
    try {
      return { outline: outlineOf(json, 0, 0), argumentsDigest: argumentsDigestOf(json) }
    } catch (error) {
      // What is not JSON is for the server to refuse.
      if (error instanceof SyntaxError) return { outline: '' }
      throw error
    }
  },
)

/** The object at `start`, with only the members that are read. Their text stays as it was written. */
function outlineOf(json: Buffer, start: number, depth: number): string {
  const spans = new Map<string, Span>()
  for (const { name, value } of membersAt(json, start)) if (READ.has(name)) spans.set(name, value)
  const textOf = (name: string, [from, to]: Span): string => {
    if (to - from <= MAX_KEPT_BYTES || json[from] === QUOTE) return json.toString('utf8', from, to)
    return ENTERED[depth]?.includes(name) ? outlineOf(json, from, depth + 1) : '{}'
  }
  return `{${Array.from(spans, ([name, span]) => `${JSON.stringify(name)}:${textOf(name, span)}`).join()}}`
}
