import { parseJson } from '../../base/json.js'
import type { Meta } from '../../engine/record/record.js'
import { messageOf, PROBLEMS } from '../../errors.js'
import type { Destination, Poster } from '../../http/client/poster.js'
import { EFFECT_HEADER, endToEnd, headerIn } from '../../http/headers.js'
import { effectOf, isNotActedOn, type ProvesNothingRan } from '../../http/policy/effect.js'
import type { Agent, TurnOutcome, TurnRequest } from '../context.js'

/** What differs among chat endpoints. */
export interface Dialect {
  headersFor(sessionKey: string): Record<string, string>
  readonly provesNothingRan: ProvesNothingRan
  /** Of an answer that proves that nothing ran: whether the same request would fail again. */
  blamesRequest(meta: Meta, body: Buffer): boolean
}

const BAD_REQUEST = [400, 413, 422]
/** A wrong URL or model, or an empty account. A chat endpoint never gives these after it has run. */
const MISCONFIGURED = [301, 302, 402, 404, 405]
/** From an Onceward proxy before the agent. The next try has the same key, so the proxy keeps it from running twice. */
const ONCEWARD_RETRIES: unknown[] = Object.entries(PROBLEMS).flatMap(([code, { retry }]) =>
  retry ? [`urn:onceward:${code}`] : [],
)
const HEADER_VALUE = /^[ -~\xa0-\xff]*$/

export const openAiDialect: Dialect = {
  headersFor: (): Record<string, string> => ({}),
  provesNothingRan: (meta: Meta, body: Buffer | undefined): boolean =>
    isNotActedOn(meta, body) || BAD_REQUEST.includes(meta.status) || MISCONFIGURED.includes(meta.status),
  blamesRequest: (meta: Meta, body: Buffer): boolean => BAD_REQUEST.includes(meta.status) && !isNotActedOn(meta, body),
}

interface Completion {
  readonly type?: unknown
  readonly choices?: readonly { readonly message?: { readonly content?: unknown; readonly refusal?: unknown } }[]
  readonly error?: { readonly message?: unknown }
}

/** An agent behind an OpenAI-compatible chat endpoint. */
export function chatAgent(poster: Poster, to: Destination, model: string | undefined, dialect: Dialect): Agent {
  return async ({ id, sessionKey, history, prompt, signal }: TurnRequest): Promise<TurnOutcome> => {
    const headers = { 'idempotency-key': id, ...dialect.headersFor(sessionKey) }
    if (!Object.values(headers).every((value) => HEADER_VALUE.test(value))) {
      return { kind: 'rejected', reason: 'The session key has characters that an HTTP header cannot carry.' }
    }
    const messages = [...history, { role: 'user', content: prompt }]
    const posted = await poster.post(to, headers, { model, messages, stream: false }, signal)
    if (posted.kind !== 'answered') {
      return posted.kind === 'unsent'
        ? { kind: 'unavailable', reason: `The agent cannot be reached: ${messageOf(posted.cause)}` }
        : {
            kind: 'in-doubt',
            reason: `The call to the agent broke off: ${messageOf(posted.cause)}`,
            doubt: 'connection_broken',
          }
    }
    return judge({ status: posted.status, headers: endToEnd(posted.headers) }, posted.body, dialect, to.token)
  }
}

function judge(meta: Meta, body: Buffer, dialect: Dialect, token: string | undefined): TurnOutcome {
  const { status, headers } = meta
  const completion = parseJson(body.toString()) as Completion | undefined
  const provesNothingRan = (): boolean =>
    ONCEWARD_RETRIES.includes(completion?.type) || dialect.provesNothingRan(meta, body)
  const effect = effectOf(meta, body, provesNothingRan)
  if (effect === 'done' && status >= 200 && status < 300) return outcomeOf(completion)

  const said = typeof completion?.error?.message === 'string' ? completion.error.message : body.toString('utf8', 0, 300)
  // Some servers quote the token that they refuse.
  const reason = `The agent answered ${status}: ${token ? said.replaceAll(token, '***') : said}`
  // A turn that ran and gave no reply needs a person as much as one in doubt does.
  if (effect === 'done') return { kind: 'in-doubt', reason }
  if (effect === 'unknown')
    return { kind: 'in-doubt', reason, doubt: headerIn(headers, EFFECT_HEADER) ? 'reported' : 'gateway_error' }
  if (dialect.blamesRequest(meta, body)) return { kind: 'rejected', reason }
  return { kind: 'unavailable', reason, retryAfterMs: Number(headerIn(headers, 'retry-after')) * 1000 || undefined }
}

function outcomeOf(completion: Completion | undefined): TurnOutcome {
  const message = completion?.choices?.[0]?.message
  if (!message) return { kind: 'in-doubt', reason: 'The agent answered with something other than a chat completion.' }
  const content = message.content ?? message.refusal
  const pieces: unknown[] = Array.isArray(content) ? content.map((part) => part?.text) : [content]
  return { kind: 'replied', reply: pieces.filter((piece) => typeof piece === 'string').join('') }
}
