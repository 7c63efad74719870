import { ConfigError, messageOf } from '../errors.js'
import { isResult, mayRetry, readAhead, watchBody } from './answers.js'
import { ensureKey, KEY_HEADER, newKey } from './keys.js'
import { type RetryOptions, Schedule, wait } from './retry.js'
import { signatureOf, UnansweredCalls } from './unanswered.js'

const SAFE_METHODS = new Set(['GET', 'HEAD', 'OPTIONS'])
/** Node's names for failures that the next attempt would meet again. Browsers do not tell. */
const LASTING_FAILURE = /CERT|UNABLE_TO_VERIFY|ERR_SSL_WRONG|ERR_INVALID|UND_ERR_INVALID_ARG|bad port|redirect/

type Input = string | URL | Request

/**
 * The options of `createFetch`.
 *
 * @example
 * createFetch({ maxAttempts: 3, attemptTimeoutMs: 30_000 })
 */
export interface FetchOptions extends RetryOptions {
  /** Gives up on an attempt that has had no answer for this long, and makes the next. Default: no limit. */
  readonly attemptTimeoutMs?: number | undefined
  /** After a call has ended without a result, an identical call within this time gets its key. Default: 90,000. */
  readonly retryWindowMs?: number | undefined
  /** What sends each attempt. Default: the global `fetch`. */
  readonly fetch?: ((input: Input, init: RequestInit) => Promise<Response>) | undefined
}

/**
 * A `Response` that tells the key of its request.
 *
 * @example
 * const { idempotencyKey } = await send(url, { method: 'POST', body })
 */
export interface KeyedResponse extends Response {
  /** `undefined` for GET, HEAD and OPTIONS. */
  readonly idempotencyKey: string | undefined
}

/**
 * What `createFetch` gives: a function with the arguments of `fetch`.
 *
 * @example
 * const openai = new OpenAI({ fetch: createFetch() })
 */
export interface KeyedFetch {
  (input: Input, init?: RequestInit): Promise<KeyedResponse>
  /** Sends the request under a new key, in place of any that it has. The operation may then happen twice. */
  retryAsNew(input: Input, init?: RequestInit): Promise<KeyedResponse>
}

/**
 * No attempt got a whole answer. The operation may have run: to find out, send it again with `idempotencyKey`.
 *
 * @example
 * if (error instanceof NoAnswerError) await send(url, { ...init, ...withKey(error.idempotencyKey) })
 */
export class NoAnswerError extends Error {
  override readonly name: string = 'NoAnswerError'
  readonly attempts: number
  declare readonly idempotencyKey: string | undefined

  constructor(idempotencyKey: string | undefined, attempts: number, cause: unknown) {
    super(`No answer after ${attempts === 1 ? '1 attempt' : `${attempts} attempts`}: ${reasonOf(cause)}`, { cause })
    this.attempts = attempts
    withHiddenKey(this, idempotencyKey)
  }
}

/**
 * A `fetch` that gives each call one key, and keeps it over its retries: by default 5 attempts, from 1 s apart. A call
 * that ends without a result leaves its key for 90 s to the next identical call, so an SDK may retry around it.
 *
 * @example
 * const send = createFetch()
 * const response = await send('http://127.0.0.1:8480/v1/charges', { method: 'POST', body: '{"cents":1999}' })
 */
export function createFetch(options: FetchOptions = {}): KeyedFetch {
  const schedule = new Schedule(options)
  const unanswered = new UnansweredCalls(options.retryWindowMs)
  if (!((options.attemptTimeoutMs ?? 1) > 0)) throw new ConfigError('attemptTimeoutMs must be above 0')

  const send = async (input: Input, init: RequestInit | undefined, asNew: boolean): Promise<KeyedResponse> => {
    const request = requestOf(input, init)
    const headers = new Headers(request.headers)
    const startedAt = performance.now()
    // A key that the caller sends again itself must not also be given to a later identical call.
    unanswered.forget(headers.get(KEY_HEADER) ?? '')
    // The bytes are taken once: a stream cannot be read again, and a form would get another boundary.
    const bytes = await request.arrayBuffer()
    // The copy's signal would stop following the caller's once the copy had been collected.
    const signal = init?.signal ?? (input instanceof Request ? input : request).signal
    const repeatable = { ...init, headers, signal, body: bytes.byteLength > 0 || request.body ? bytes : null }
    const attempts = (key?: string): Promise<Answered> => sendWithRetries(options, schedule, input, repeatable, key)
    if (SAFE_METHODS.has(request.method)) return withHiddenKey((await attempts()).response, undefined)

    signal.throwIfAborted()
    const signature = (): string => signatureOf(request, bytes)
    const chosenByCaller = headers.has(KEY_HEADER) && !asNew
    if (!chosenByCaller) {
      const left = unanswered.take(signature, startedAt)
      headers.set(KEY_HEADER, asNew || left === undefined ? newKey() : left)
    }
    const key = ensureKey(headers)
    const keepKey = (): void => (chosenByCaller ? undefined : unanswered.keep(key, signature()))
    // A layer that aborts may call again at once, before this call has failed.
    signal.addEventListener('abort', keepKey)
    const { response, whole } = await attempts(key)
      .catch((error: unknown) => {
        if (!signal.aborted) keepKey()
        throw error
      })
      .finally(() => signal.removeEventListener('abort', keepKey))
    if (!isResult(response)) keepKey()
    else if (!whole && !chosenByCaller) return withHiddenKey(watchBody(response, keepKey), key)
    return withHiddenKey(response, key)
  }
  return Object.assign((input: Input, init?: RequestInit): Promise<KeyedResponse> => send(input, init, false), {
    retryAsNew: (input: Input, init?: RequestInit): Promise<KeyedResponse> => send(input, init, true),
  })
}

/** Throws a `TypeError` for a request that could never be sent. */
export function requestOf(input: Input, init: RequestInit | undefined): Request {
  const request = new Request(input, init)
  if (!/^https?:/.test(request.url)) throw new TypeError('The URL must start with http:// or https://')
  return request
}

interface Answered {
  readonly response: Response
  /** Whether its body has arrived already. */
  readonly whole: boolean
}

type TryResult = Answered | { readonly response?: undefined; readonly error: unknown }

async function sendWithRetries(
  options: FetchOptions,
  schedule: Schedule,
  input: Input,
  init: RequestInit & { readonly signal: AbortSignal },
  key: string | undefined,
): Promise<Answered> {
  for (let attempt = 1; ; attempt++) {
    const outcome = await tryOnce(options, input, init, init.signal)
    const again = outcome.response ? mayRetry(outcome.response) : !LASTING_FAILURE.test(reasonOf(outcome.error))
    const delayMs = again ? schedule.delayMs(attempt, outcome.response?.headers) : undefined
    if (delayMs === undefined) {
      if (outcome.response) return outcome
      throw new NoAnswerError(key, attempt, outcome.error)
    }
    outcome.response?.body?.cancel().catch(() => {})
    await wait(delayMs, init.signal)
  }
}

async function tryOnce(
  options: FetchOptions,
  input: Input,
  init: RequestInit,
  signal: AbortSignal,
): Promise<TryResult> {
  const { attemptTimeoutMs: limitMs, fetch: send = fetch } = options
  const timeout = new AbortController()
  const timer = limitMs && setTimeout(() => timeout.abort(new Error('the attempt timed out')), limitMs)
  try {
    const response = await send(input, { ...init, signal: timer ? AbortSignal.any([signal, timeout.signal]) : signal })
    return { response, whole: await readAhead(response) }
  } catch (error) {
    signal.throwIfAborted()
    return { error }
  } finally {
    clearTimeout(timer)
  }
}

function reasonOf(error: unknown): string {
  const cause = (error as { cause?: { code?: string } } | undefined)?.cause
  return messageOf(error) + (cause ? ` (${cause.code ?? messageOf(cause)})` : '')
}

// Not enumerable, so that logging the object does not log the key.
function withHiddenKey<Target>(target: Target, value: string | undefined): Target & KeyedResponse {
  return Object.defineProperty(target, 'idempotencyKey', { value, configurable: true }) as Target & KeyedResponse
}
