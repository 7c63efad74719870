interface Problem {
  readonly status: number
  /** Whether the same request can succeed later with nobody stepping in. */
  readonly retry: boolean
  /** What happened and what to do, for when the refusal has nothing more exact to say. */
  readonly detail: string
}

/** Every refusal, on every transport. */
export const PROBLEMS = {
  key_missing: {
    status: 400,
    retry: false,
    detail: 'This route needs an Idempotency-Key header. Send one UUID per operation, and repeat it on every retry.',
  },
  key_invalid: {
    status: 400,
    retry: false,
    detail: 'The idempotency key is not usable. Send one UUID per operation.',
  },
  bad_request: { status: 400, retry: false, detail: 'The request is malformed. Correct it and send it again.' },
  unauthorized: { status: 401, retry: false, detail: 'The request lacks valid credentials. Send them and try again.' },
  wrong_tenant: {
    status: 403,
    retry: false,
    detail: 'This key belongs to another caller. Retry with the credentials of the first request.',
  },
  not_found: { status: 404, retry: false, detail: 'There is nothing here. Check the method and the path.' },
  request_timeout: { status: 408, retry: true, detail: 'The request body stopped arriving. Send the request again.' },
  body_mismatch: {
    status: 409,
    retry: false,
    detail: 'This key was used for a different request. Repeat the first one exactly to get its answer.',
  },
  schema_version_changed: {
    status: 409,
    retry: false,
    detail: 'This key was used under another schema version. The first request may have run: look up its outcome.',
  },
  in_progress: {
    status: 409,
    retry: true,
    detail: 'The first request with this key is still running. Retry with the same key.',
  },
  key_expired: {
    status: 410,
    retry: false,
    detail: 'The operation ran, but its key has expired. Look up the outcome at the upstream.',
  },
  body_unavailable: {
    status: 410,
    retry: false,
    detail: 'The operation ran, but its answer is not available. Look up the outcome at the upstream.',
  },
  body_too_large: { status: 413, retry: false, detail: 'The request body is too large. Send a smaller one.' },
  body_invalid: {
    status: 422,
    retry: false,
    detail: 'The request body is not valid. Correct it; the key has not been used.',
  },
  rate_limited: { status: 429, retry: true, detail: 'Too many new operations. Retry later with the same key.' },
  quota_exceeded: { status: 429, retry: true, detail: 'The storage quota is used up. Retry later with the same key.' },
  internal_error: {
    status: 500,
    retry: true,
    detail: 'Onceward failed unexpectedly; its log has the cause. Retry with the same key.',
  },
  upstream_unreachable: {
    status: 502,
    retry: true,
    detail: 'The request never reached the upstream. Retry with the same key.',
  },
  outcome_unknown: {
    status: 502,
    retry: false,
    detail:
      'The operation may have run, and will not be run again. Check the upstream, then settle it with `onceward keys resolve`.',
  },
  store_unavailable: {
    status: 503,
    retry: true,
    detail: 'The idempotency store is not available. Retry with the same key.',
  },
  auth_unavailable: {
    status: 503,
    retry: true,
    detail: 'The authentication service is not available, and nothing has run. Retry with the same key.',
  },
  draining: { status: 503, retry: true, detail: 'This instance is shutting down. Retry with the same key.' },
  overloaded: { status: 503, retry: true, detail: 'This instance is at its limit. Retry with the same key.' },
} as const satisfies Record<string, Problem>

export type ErrorCode = keyof typeof PROBLEMS

/** One thing wrong with a body, and the JSON pointer to it. */
export interface Violation {
  readonly pointer: string
  readonly message: string
}

/** A part in which a request can differ from the first one with its key. */
export type RequestPart = 'host' | 'path' | 'query' | 'body' | 'input' | 'upstream'

/** An expected "no". It is a value, so that refusing costs no stack trace. */
export interface Refusal {
  readonly kind: 'refused'
  readonly code: ErrorCode
  readonly detail: string
  readonly retryAfterMs?: number | undefined
  /** The hash of the operation concerned, for `onceward keys`. */
  readonly operation?: string | undefined
  readonly violations?: readonly Violation[] | undefined
  /** With `body_mismatch`: the first part that differs. */
  readonly differs?: RequestPart | undefined
  /** Another service's own refusal, which an HTTP client gets as it is. */
  readonly relayed?: { readonly status: number; readonly headers: readonly string[]; readonly body: Buffer } | undefined
  /** The operation is known to have begun, so not even a route that fails open may pass the request on. */
  readonly ran?: boolean | undefined
  /** For the log and for library callers. It is never sent to a remote client. */
  readonly cause?: unknown
}

/** When to ask again after a refusal that will soon pass. */
export const RETRY_AFTER_MS = 1000

export function refuse(code: ErrorCode, more: Partial<Omit<Refusal, 'kind' | 'code'>> = {}): Refusal {
  return { kind: 'refused', code, ...more, detail: more.detail ?? PROBLEMS[code].detail }
}

/** Whether the same request can succeed later with nobody stepping in. A doubt can, while a reconciler looks into it. */
export function isRetryable({ code, retryAfterMs }: Refusal): boolean {
  return PROBLEMS[code].retry || (code === 'outcome_unknown' && retryAfterMs !== undefined)
}

/**
 * A refusal, where it has to be thrown. `retryable` says whether the same call can succeed later.
 *
 * @example
 * catch (error) { if (error instanceof OncewardError && error.code === 'outcome_unknown') page(error.refusal.operation) }
 */
export class OncewardError extends Error {
  override readonly name: string = 'OncewardError'
  readonly code: ErrorCode
  readonly status: number
  readonly retryable: boolean
  readonly refusal: Refusal

  constructor(refusal: Refusal) {
    super(refusal.detail, refusal.cause === undefined ? undefined : { cause: refusal.cause })
    this.code = refusal.code
    this.status = PROBLEMS[refusal.code].status
    this.retryable = isRetryable(refusal)
    this.refusal = refusal
  }
}

/** Wrong usage or configuration. The command line prints the message alone and exits with 2. */
export class ConfigError extends Error {
  override readonly name: string = 'ConfigError'
}

/** Stored data that is damaged, or in a newer format than this build reads. It is never taken for a miss. */
export class FormatError extends Error {
  override readonly name: string = 'FormatError'
}

/** For `.catch`: unreadable data is `undefined`, and any other failure stays one. */
export function unlessUnreadable(error: unknown): undefined {
  if (error instanceof FormatError) return undefined
  throw error
}

/** What `read` gives, or `undefined` if it meets unreadable data. */
export function ifReadable<Value>(read: () => Value): Value | undefined {
  try {
    return read()
  } catch (error) {
    return unlessUnreadable(error)
  }
}

export function checkFormat(what: string, found: number, newestKnown: number): void {
  if (found > newestKnown) {
    throw new FormatError(
      `${what} has format version ${found}, and this build reads up to ${newestKnown}. Upgrade Onceward.`,
    )
  }
}

export function isRefusal(value: unknown): value is Refusal {
  return typeof value === 'object' && value !== null && 'kind' in value && value.kind === 'refused'
}

export function messageOf(error: unknown): string {
  if (error instanceof AggregateError && !error.message) return messageOf(error.errors[0])
  return error instanceof Error ? error.message : String(error)
}
