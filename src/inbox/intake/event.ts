import { isObject, parseJson } from '../../base/json.js'
import { digest } from '../../engine/record/identity.js'
import { messageOf, type Refusal, refuse } from '../../errors.js'
import { newStamp } from '../../store/stamp.js'
import { EXEC_FINISHED, type Settings } from '../context.js'
import type { Address } from '../sessions/session.js'
import { cut } from '../turns/prompt.js'
import { EVENT, type Payload, type QueuedEvent, type StoredEvent } from './parts.js'

const MAX_EVENT_BYTES = 256 * 1024
const MAX_CHARS = { event: 128, sessionKey: 512, runId: 256 } as const
/** Lone surrogates all hash alike, and all invalid UTF-8 is read as U+FFFD. Either would make different names one. */
const GARBLED = /[\p{Surrogate}\ufffd]/u

/**
 * An event as its sender writes it. `payloadJSON` may stand for `payload`. A deduplicated type needs a `runId`.
 *
 * @example
 * const event: IncomingEvent = { event: 'exec.finished', payload: { sessionKey: 'main', runId: 'run-1', output: 'ok' } }
 */
export interface IncomingEvent {
  readonly event: string
  readonly payload?:
    | (Payload & { readonly sessionKey: string; readonly runId?: string | number | undefined })
    | undefined
  readonly payloadJSON?: string | undefined
}

/** An event that is fit to be queued. */
export interface CheckedEvent extends Address {
  readonly event: string
  readonly runId: string | undefined
  /** Names this delivery. A mark that holds it was written for this delivery and no other. */
  readonly receipt: string
  readonly mark: string
  readonly part: Buffer
}

export function readEvent(input: unknown, tenant: string, settings: Settings, now: number): CheckedEvent | Refusal {
  if (!isObject(input)) return invalid('', 'An event must be an object with event and payload')
  const event = nameOf(input.event, 'event')
  if (typeof event !== 'string') return event
  const payload = payloadOf(input)
  if (typeof payload === 'string') return invalid('/payload', payload)
  const rawKey = nameOf(payload.sessionKey, 'sessionKey')
  if (typeof rawKey !== 'string') return rawKey
  const guarded = settings.dedupeEvents.includes(event)
  const named = nameOf(payload.runId, 'runId')
  const runId = typeof named === 'string' ? named : undefined
  if (typeof named !== 'string' && (guarded || event === EXEC_FINISHED)) return named
  const receipt = newStamp()
  // An event that is not deduplicated gets a mark of its own, so that a write repeated after a lost reply is seen.
  const mark = guarded ? `m${digest(`${event.length}:${event}${runId}`)}` : `u${receipt}`
  const part = encode({ event, runId, receivedAt: now, mark, payload: shortened(payload, settings.maxOutputChars) })
  if (!(part instanceof Uint8Array)) return part
  return { tenant, sessionKey: settings.canonicalKey(rawKey), event, runId, receipt, mark, part }
}

/** The payload, or what is wrong with it. */
function payloadOf({ payload, payloadJSON }: Payload): Payload | string {
  const value = payload ?? (typeof payloadJSON === 'string' ? parseJson(payloadJSON) : null)
  if (value === undefined) return 'payloadJSON is not valid JSON'
  return isObject(value) ? value : 'payload must be an object with a sessionKey, or payloadJSON the JSON text of one'
}

function nameOf(value: unknown, field: keyof typeof MAX_CHARS): string | Refusal {
  // A larger number has lost digits already, and could be taken for its neighbour.
  const name = typeof value === 'string' ? value.trim() : Number.isSafeInteger(value) ? String(value) : undefined
  if (name && name.length <= MAX_CHARS[field] && !GARBLED.test(name)) return name
  const path = field === 'event' ? field : `payload.${field}`
  const fault =
    name === '' || value == null
      ? 'is missing'
      : `must be well-formed UTF-8 text of up to ${MAX_CHARS[field]} characters`
  return invalid(`/${path.replace('.', '/')}`, `${path} ${fault}`)
}

function shortened(payload: Payload, maxOutputChars: number): Payload {
  const { output } = payload
  const long = typeof output === 'string' && output.length > maxOutputChars
  return long ? { ...payload, output: cut(output, maxOutputChars) } : payload
}

function encode(event: StoredEvent & QueuedEvent): Buffer | Refusal {
  try {
    const part = EVENT.encode(event)
    if (part.length <= MAX_EVENT_BYTES) return part
    const detail = `The event is over the limit of ${MAX_EVENT_BYTES} bytes. Put long text in payload.output, which is cut to fit.`
    return refuse('body_too_large', { detail })
  } catch (error) {
    return invalid('/payload', `payload cannot be written as JSON (${messageOf(error)})`)
  }
}

function invalid(pointer: string, message: string): Refusal {
  return refuse('body_invalid', { detail: `${message}. Nothing was queued.`, violations: [{ pointer, message }] })
}
