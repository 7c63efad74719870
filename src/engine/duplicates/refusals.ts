import { FormatError, OncewardError, RETRY_AFTER_MS, type Refusal, refuse } from '../../errors.js'
import type { EngineContext } from '../context.js'
import type { Attempt } from '../record/record.js'

export function stillRunning({ hash }: Attempt, more?: Pick<Partial<Refusal>, 'detail' | 'cause'>): Refusal {
  return refuse('in_progress', { ...more, operation: hash, retryAfterMs: RETRY_AFTER_MS })
}

/** The refusal for a failure to read or write an operation's record. `ran` says that the operation is known to have begun. */
export function refusalFor(context: EngineContext, attempt: Attempt, cause: unknown, ran?: boolean): Refusal {
  const operation = attempt.hash
  if (cause instanceof OncewardError) return cause.refusal
  if (!(cause instanceof FormatError))
    return refuse('store_unavailable', { operation, retryAfterMs: RETRY_AFTER_MS, ran, cause })
  // A record that cannot be read may stand for an effect, so this is not a failure that a route may fail open on.
  context.observe({ kind: 'damaged', attempt })
  const detail = `${cause.message} The operation is not run again. Look up its outcome at the upstream.`
  return refuse('body_unavailable', { detail, operation, cause })
}
