import { AsyncLocalStorage } from 'node:async_hooks'
import { causesOf } from '../engine/doubt.js'
import { OncewardError } from '../errors.js'

/** Hears whether a call inside a function ended with no stored outcome: it was refused, freed its key, or is in doubt. */
export interface Enclosing {
  hasUnsettledCall: boolean
}

const unstoredErrors = new WeakSet<object>()
const enclosing = new AsyncLocalStorage<Enclosing>()

/** Tells the calls around this one that it threw `error` and stored nothing. */
export function noteUnsettled(error: unknown): void {
  if (typeof error === 'object' && error !== null) unstoredErrors.add(error)
  const outer = enclosing.getStore()
  if (outer) outer.hasUnsettledCall = true
}

/**
 * Runs `work` so that `outer` hears of its inner calls even when it catches their errors and throws its own. Following
 * the async context slows every promise in the process before Node 24, so it is only for functions that may run again.
 */
export function watching<Result>(outer: Enclosing, work: () => Result): Result {
  return enclosing.run(outer, work)
}

/** Whether an error, or one of its causes, came from a call that stored nothing. */
export function isUnsettled(thrown: unknown): boolean {
  return causesOf(thrown).some((link) => link instanceof OncewardError || unstoredErrors.has(link as object))
}
