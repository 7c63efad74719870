import { isUtf8 } from 'node:buffer'
import { isObject } from '../../base/json.js'
import type { Effect } from '../../engine/execute.js'
import { withMember } from '../json-rpc/edit.js'
import { ERRORS, fieldsOf, Message, resultResponse } from '../json-rpc/message.js'

export const CALL = 'tools/call'
export const LIST = 'tools/list'
export const CANCELLED = 'notifications/cancelled'
export const PROGRESS = 'notifications/progress'
export const LIST_CHANGED = 'notifications/tools/list_changed'

export const VERSION_META = 'io.modelcontextprotocol/protocolVersion'
const STATUS_META = 'onceward/status'
const TIMEOUT = /time[d\s_-]*out|deadline/i
/** A header that does not match the body, a missing capability, an unknown version, and a URL for the user to open first. */
const MCP_REFUSALS = [-32020, -32021, -32022, -32042]
const REFUSALS: ReadonlySet<unknown> = new Set([ERRORS.parse, ERRORS.request, ERRORS.method, ...MCP_REFUSALS])
/** The SDKs' errors for a lost connection and a timeout, which a server hands on when it is itself a proxy. */
const LOST = /^(MCP error -3200[01]: )*(Connection closed|Request timed out)$/

/** Whether a request is in the protocol of 2026-07-28 or later, which has no sessions. */
export function isStateless(request: Message): boolean {
  return typeof fieldsOf(request.params._meta)[VERSION_META] === 'string'
}

/** Whether the reason of a cancel says that the client's time ran out. Any other may be a person's Stop. */
export function isTimeout(reason: unknown): boolean {
  return typeof reason === 'string' && TIMEOUT.test(reason)
}

/** What a server's response to a tool call proves. After `input_required` the call comes again, as the same operation. */
export function effectOfResponse({ fields }: Message): Effect {
  if (!fields.error) return fieldsOf(fields.result).resultType === 'input_required' ? 'none' : 'done'
  const { code, message } = fieldsOf(fields.error)
  const text = typeof message === 'string' ? message : ''
  // Servers also say "invalid params" of a tool's output, which they check after it has run.
  if (REFUSALS.has(code) || (code === ERRORS.params && !/output|result|structured/i.test(text))) return 'none'
  return LOST.test(text) ? 'unknown' : 'done'
}

/** A result with its status in `_meta`. An error has no place for one. */
export function withStatus(response: Message, status: 'executed' | 'replayed'): Buffer {
  const { bytes, fields } = response
  return isObject(fields.result) ? withMember(bytes, ['result', '_meta', STATUS_META], `"${status}"`) : bytes
}

/** A response of Onceward's own, with a text for the model. */
export function textResponse(request: Message, text: string, isError: boolean, meta?: object): Buffer {
  const resultType = isStateless(request) ? 'complete' : undefined
  const result = { content: [{ type: 'text', text }], isError, resultType, _meta: meta }
  return resultResponse(request.id ?? 'null', JSON.stringify(result))
}

/** A stored answer as the response to `request`. */
export function replayOf(status: number, body: Buffer, request: Message): Buffer {
  const response = responseIn(status, body)
  const { result } = response.fields
  let bytes = withStatus(response, 'replayed')
  if (result && isStateless(request) && fieldsOf(result).resultType === undefined)
    bytes = withMember(bytes, ['result', 'resultType'], '"complete"')
  return withMember(bytes, ['id'], request.id ?? 'null')
}

/** A reconciler or an operator may have given a whole response, a tool's result, or any text. */
function responseIn(status: number, body: Buffer): Message {
  const json = Message.parse(body)
  if (json?.isResponse && json.fields.jsonrpc === '2.0') return json
  let result = json?.bytes
  if (!result || !Array.isArray(json?.fields.content)) {
    const text = isUtf8(body) ? body.toString() : 'The call ran, and its answer is not text.'
    result = Buffer.from(JSON.stringify({ content: [{ type: 'text', text }], isError: status >= 400 }))
    if (json) result = withMember(result, ['structuredContent'], json.bytes.toString())
  }
  return Message.parse(resultResponse('0', result.toString())) as Message
}
