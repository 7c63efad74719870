import { parseJson } from '../../base/json.js'
import { PROBLEMS, type Refusal } from '../../errors.js'

/** A JSON object from the wire. Nothing is known of its members until they are checked. */
export type Fields = Readonly<Record<string, unknown>>

/** A WebSocket message, as it arrived. */
export interface Frame {
  readonly data: Buffer
  readonly binary: boolean
}

const NO_FIELDS: Fields = {}

export function fieldsOf(value: unknown): Fields {
  return typeof value === 'object' && value !== null ? (value as Fields) : NO_FIELDS
}

/** Reads JSON as OpenClaw does. Anything but an object has no fields. */
export function parseFields(json: Buffer | string): Fields {
  return fieldsOf(parseJson(json.toString()))
}

/** OpenClaw trims its ids and keys, and takes a blank one for none. */
export function textOf(value: unknown): string | undefined {
  return (typeof value === 'string' && value.trim()) || undefined
}

/** A response to the request `id`. `answer` has `ok`, and `payload` or `error`. */
export function responseTo(id: string, { ok, payload, error }: Fields): Frame {
  return { data: Buffer.from(JSON.stringify({ type: 'res', id, ok, payload, error })), binary: false }
}

/** A refusal as a protocol error: one of OpenClaw's codes, with Onceward's own in `details`. */
export function errorAnswer({ code, detail, retryAfterMs, operation }: Refusal): Fields {
  const { status, retry } = PROBLEMS[code]
  const error = {
    code: retry || status >= 500 ? 'UNAVAILABLE' : status === 403 ? 'FORBIDDEN' : 'INVALID_REQUEST',
    message: `${code}: ${detail}`,
    retryable: retry,
    retryAfterMs: retryAfterMs && Math.ceil(retryAfterMs),
    details: { source: 'onceward', code, operation },
  }
  return { ok: false, error }
}
