import type { Meta } from '../operations/record.js'

/**
 * The `error.type`s that OpenClaw gives before it starts any work, by status. The status alone proves nothing: a model
 * provider's 400, 401, 403 or 429 is relayed after the run began, under other types.
 */
const OWN_REFUSALS: Readonly<Record<number, readonly string[]>> = {
  401: ['unauthorized'],
  403: ['forbidden', 'proxy_attribution_required', 'tool_call_blocked'],
  404: ['not_found'],
  429: ['rate_limited'],
  503: ['unavailable', 'service_unavailable'],
}
/** Said in plain text for a wrong hook token, a lockout, or an endpoint that is switched off. */
const PLAIN_REFUSALS: Readonly<Record<number, string>> = {
  401: 'Unauthorized',
  404: 'Not Found',
  405: 'Method Not Allowed',
  429: 'Too Many Requests',
}

/** Whether an HTTP answer of OpenClaw's proves that nothing ran. A streamed answer has no `body`, and proves nothing. */
export function provesNothingRan({ status }: Pick<Meta, 'status'>, body: Buffer | undefined): boolean {
  if (status < 400 || !body) return false
  const text = body.toString()
  if (text === PLAIN_REFUSALS[status]) return true
  try {
    return OWN_REFUSALS[status]?.includes(JSON.parse(text).error.type) ?? false
  } catch {
    return false
  }
}
