import type { InDoubt, Reconciler, Resolution } from '../engine/record/record.js'
import { factsOf, type OperationFacts } from '../engine/settle/facts.js'
import { ConfigError } from '../errors.js'
import { answerOf } from './outcome.js'

/** An operation in doubt, as a `reconcile` function is told of it. */
export interface Doubt extends OperationFacts {
  /** The hash that the operation's function was given. */
  readonly hash: string
}

/** What you have found out about an operation in doubt. */
export type Verdict<Value = unknown> =
  /** Duplicates get `value`. Without that member they get `body_unavailable`. */
  | { readonly outcome: 'ran'; readonly value?: Value }
  /** The key is free again. `final` says that the first attempt can no longer take effect. */
  | { readonly outcome: 'not-run'; readonly final?: boolean | undefined }

/**
 * Looks up whether an operation in doubt took effect. If it throws or takes over 10 s, nothing changes.
 *
 * @example
 * const reconcile = async ({ hash }) => {
 *   const charge = await bank.findCharge({ reference: hash })
 *   return charge ? { outcome: 'ran', value: charge } : { outcome: 'not-run' }
 * }
 */
export type Reconcile<Value = unknown> = (
  doubt: Doubt & { readonly signal: AbortSignal },
) => Verdict<Value> | { readonly outcome: 'unknown' } | PromiseLike<Verdict<Value> | { readonly outcome: 'unknown' }>

/** A function has no timeout of its own, so this is the gateway's default one. */
const DEFAULT_RECONCILE_AFTER_MS = 600_000

export function reconcilerOf(reconcile: Reconcile, afterMs: number = DEFAULT_RECONCILE_AFTER_MS): Reconciler {
  if (typeof reconcile !== 'function') throw new ConfigError('reconcile must be a function')
  return {
    afterMs,
    async ask(hash: string, { identity, reason }: InDoubt, signal: AbortSignal): ReturnType<Reconciler['ask']> {
      const verdict = await reconcile({ ...factsOf(hash, identity, reason), hash, signal })
      return verdict?.outcome === 'unknown' ? verdict : resolutionOf(verdict)
    },
  }
}

export function resolutionOf(verdict: Verdict | 'not-run'): Resolution {
  if (verdict === 'not-run') return { outcome: verdict }
  if (verdict?.outcome === 'not-run') return { outcome: 'not-run', final: verdict.final === true }
  if (verdict?.outcome !== 'ran')
    throw new ConfigError("A verdict is { outcome: 'ran', value } or { outcome: 'not-run' }.")
  if (!('value' in verdict)) return { outcome: 'ran' }
  const { meta, body, unstorable } = answerOf({ threw: false, value: verdict.value })
  if (unstorable !== undefined) throw new ConfigError(`The verdict's value cannot be stored: ${unstorable}.`)
  return { outcome: 'ran', answer: { ...meta, body } }
}
