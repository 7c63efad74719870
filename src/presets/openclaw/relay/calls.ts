import { digest } from '../../../engine/record/identity.js'
import { parseKey } from '../../../engine/record/key.js'
import { type Refusal, refuse } from '../../../errors.js'
import { canonicalJson, MAX_JSON_DEPTH } from '../../../http/json/canonical.js'
import { type Fields, fieldsOf, parseFields, textOf } from '../protocol.js'
import { routeOf, runsOncePerKey } from './methods.js'
import type { Peer } from './peer.js'

/** The Control UI changes these when it sends a message again after a reconnect. OpenClaw takes it for the same one. */
const RESENT_CHAT_PARAMS = ['__controlUiReconnectResume', 'sessionId', 'expectedLeafEntryId', 'queueMode']
/** A deep link's `key` of this shape is the app's secret, which all unattended links share. It is no idempotency key. */
const UNATTENDED_KEY = /^[\w-]{43}$/

const KEY_FIELD = Buffer.from('idempotencyKey')
const NODE_EVENT = Buffer.from('node.event')
const ESCAPE = Buffer.from('\\u00')

/** A command that was sent to a node, by the names under which the node reports on it. */
export interface Run {
  readonly sessionKey: string
  readonly runId: string
}

/** A request that may take effect only once. */
export interface KeyedRequest {
  readonly kind: 'call'
  readonly method: string
  readonly route: string
  readonly key: string
  readonly fingerprint: string
  readonly sessionKey: string | undefined
  /** The payload of an `exec.finished`. */
  readonly report?: Fields & Run
}

/** A quick test that spares most frames a parse. A field name that is written with `\u00..` escapes passes it too. */
export function mayHoldCall(data: Buffer, { isNode }: Peer): boolean {
  return data.includes(isNode ? NODE_EVENT : KEY_FIELD) || data.includes(ESCAPE)
}

export function runOf(fields: Fields): Run | undefined {
  const sessionKey = textOf(fields.sessionKey)
  const runId = textOf(fields.runId)
  return sessionKey && runId ? { sessionKey, runId } : undefined
}

/** A run belongs to the device that it was sent to: no other device can report on it, or use up its id. */
export function runKey({ subject }: Peer, { sessionKey, runId }: Run): string {
  return JSON.stringify([subject, sessionKey, runId])
}

/** `undefined` for a request that passes unchanged. OpenClaw itself refuses a call that lacks its key. */
export function callOf({ method, params }: Fields, peer: Peer): KeyedRequest | Refusal | undefined {
  const fields = fieldsOf(params)
  if (peer.isNode) return method === 'node.event' ? nodeEventOf(fields, peer) : undefined
  if (!runsOncePerKey(method)) return undefined
  const meant: Record<string, unknown> = { ...fields, idempotencyKey: undefined }
  if (method === 'chat.send') for (const name of RESENT_CHAT_PARAMS) meant[name] = undefined
  return keyed(method, routeOf(method), textOf(fields.idempotencyKey), meant)
}

function nodeEventOf({ event, payload, payloadJSON }: Fields, peer: Peer): KeyedRequest | Refusal | undefined {
  if (event !== 'agent.request' && event !== 'exec.finished') return undefined
  const fields = typeof payloadJSON === 'string' ? parseFields(payloadJSON) : fieldsOf(payload)
  const route = routeOf(event)
  if (event === 'agent.request') {
    const linkKey = textOf(fields.key)?.replace(UNATTENDED_KEY, '')
    return keyed('node.event', route, textOf(fields.idempotencyKey) ?? linkKey, fields)
  }
  const run = runOf(fields)
  // A run that was sent again reports with other output, and is still the same completion.
  return (
    run && {
      kind: 'call',
      method: 'node.event',
      route,
      key: runKey(peer, run),
      fingerprint: '',
      sessionKey: run.sessionKey,
      report: { ...fields, ...run },
    }
  )
}

function keyed(
  method: string,
  route: string,
  rawKey: string | undefined,
  meant: Fields,
): KeyedRequest | Refusal | undefined {
  if (!rawKey) return undefined
  const key = parseKey(rawKey, 'provider')
  if (typeof key !== 'string') return key
  try {
    return {
      kind: 'call',
      method,
      route,
      key,
      sessionKey: textOf(meant.sessionKey),
      fingerprint: digest(canonicalJson(JSON.stringify(meant)) ?? ''),
    }
  } catch {
    return refuse('body_invalid', { detail: `The params are nested more than ${MAX_JSON_DEPTH} deep. Flatten them.` })
  }
}
