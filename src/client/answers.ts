import type { Effect } from '../engine/execute.js'
import { LastEvent } from '../http/keyless/last-event.js'
import { effectOf } from '../http/policy/effect.js'
import { forbidsRetry } from './retry.js'

/** Failures that often pass by themselves. Those past 520 are Cloudflare's "no connection" and Anthropic's "overloaded". */
const PASSING_STATUSES = new Set([408, 425, 429, 500, 521, 523, 529])
const RETRY_HINTS = ['retry-after', 'retry-after-ms', 'x-should-retry', 'stripe-should-retry']
const MAX_READ_AHEAD_BYTES = 8 * 1024 * 1024

/** Whether the same request can get another answer later, with nobody stepping in. */
export function mayRetry(response: Response): boolean {
  const { status, headers } = response
  if (status < 400 || forbidsRetry(headers)) return false
  const effect = effectIn(response)
  if (PASSING_STATUSES.has(status) || effect === 'unknown') return true
  return effect === 'none' && (status === 502 || status === 503 || RETRY_HINTS.some((name) => headers.has(name)))
}

/** Whether an answer is the operation's own result. After any other, an earlier attempt may still have had its effect. */
export function isResult(response: Response): boolean {
  const { headers } = response
  if (headers.get('idempotent-replayed') === 'true' || headers.get('onceward-status') === 'unprotected') return true
  const effect = effectIn(response)
  return effect !== 'unknown' && (forbidsRetry(headers) || (effect === 'done' && !mayRetry(response)))
}

function effectIn({ status, headers }: Response): Effect {
  return effectOf({ status, headers: [...headers].flat() }, undefined)
}

/** Reads a body that is not a stream, so that a cut in it is retried like a lost answer. True if all of it arrived. */
export async function readAhead(response: Response): Promise<boolean> {
  const { headers } = response
  const whole = headers.has('content-length') || /[/+]json\s*(;|$)/.test(headers.get('content-type') ?? '')
  const reader = whole && headers.get('onceward-status') !== 'unprotected' && response.clone().body?.getReader()
  if (!reader) return false
  for (let bytes = 0; bytes <= MAX_READ_AHEAD_BYTES; ) {
    const { done, value } = await reader.read()
    if (done) return true
    bytes += value.length
  }
  reader.cancel().catch(() => {})
  return false
}

/** The same response, but `onCut` hears of it if reading its body fails before the stream's last event. */
export function watchBody(response: Response, onCut: () => void): Response {
  if (!(response.body instanceof ReadableStream)) return response
  const reader = response.body.getReader()
  const lastEvent = new LastEvent()
  const source: UnderlyingDefaultSource<Uint8Array> = {
    async pull(controller: ReadableStreamDefaultController<Uint8Array>): Promise<void> {
      const { done, value } = await reader.read().catch((error: unknown) => {
        if (!lastEvent.seen) onCut()
        throw error
      })
      if (done) return controller.close()
      lastEvent.read(value)
      controller.enqueue(value)
    },
    cancel: (reason: unknown): Promise<void> => reader.cancel(reason),
  }
  const { url, redirected, type } = response
  return Object.defineProperties(new Response(new ReadableStream(source), response), {
    url: { value: url },
    redirected: { value: redirected },
    type: { value: type },
  })
}
