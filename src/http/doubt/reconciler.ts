import { parseJsonBytes } from '../../base/json.js'
import type { InDoubt, Reconciler } from '../../engine/record/record.js'
import { factsOf, type OperationFacts } from '../../engine/settle/facts.js'
import { messageOf } from '../../errors.js'
import { Poster } from '../client/poster.js'
import type { ReconcileSettings } from './settings.js'
import { type HttpVerdict, parseVerdict } from './verdict.js'

/**
 * Looks up whether a request in doubt took effect. If it throws or takes over 10 s, nothing changes.
 *
 * @example
 * const reconcile = async ({ operation }) => {
 *   const order = await orders.findBy({ operation })
 *   return order ? { outcome: 'ran', status: 201, body: JSON.stringify(order) } : { outcome: 'not-run' }
 * }
 */
export type ReconcileRequest = (
  doubt: OperationFacts & { readonly hash: string; readonly signal: AbortSignal },
) => HttpVerdict | PromiseLike<HttpVerdict>

/** Shorter than any common server keeps an idle connection. */
const IDLE_MS = 1000

/** The reconcilers of the routes that one gateway or middleware serves. No other route in its store is asked about. */
export class Reconcilers {
  readonly #byRoute = new Map<string, Reconciler>()
  readonly #poster = new Poster(IDLE_MS)

  /** For `EngineOptions`. An id that was added as `prefix:*` stands for every route id with that prefix. */
  readonly of = (route: string): Reconciler | undefined =>
    this.#byRoute.get(route) ?? this.#byRoute.get(route.replace(/:.*/s, ':*'))

  /** `timeoutMs` is how long a call may take, and so the default of `after`. */
  addUrl(route: string, { url, token, after }: ReconcileSettings, timeoutMs: number): void {
    const ask = async (facts: OperationFacts, signal: AbortSignal): Promise<unknown> => {
      const posted = await this.#poster.post({ url, token: token?.reveal() }, {}, facts, signal)
      if (posted.kind !== 'answered') throw new Error(`${url.origin} gave no answer: ${messageOf(posted.cause)}`)
      if (posted.status < 200 || posted.status > 299) throw new Error(`${url.origin} answered ${posted.status}`)
      const answer = parseJsonBytes(posted.body)
      if (answer === undefined) throw new Error('the answer is not JSON')
      return answer
    }
    this.#add(route, after?.ms ?? timeoutMs, ask)
  }

  addFunction(route: string, reconcile: ReconcileRequest, afterMs: number): void {
    this.#add(route, afterMs, (facts, signal) => reconcile({ ...facts, hash: facts.operation, signal }))
  }

  close(): Promise<void> {
    return this.#poster.close()
  }

  #add(route: string, afterMs: number, ask: (facts: OperationFacts, signal: AbortSignal) => unknown): void {
    this.#byRoute.set(route, {
      afterMs,
      ask: async (hash: string, { identity, reason }: InDoubt, signal: AbortSignal): ReturnType<Reconciler['ask']> =>
        parseVerdict(await ask(factsOf(hash, identity, reason), signal)),
    })
  }
}
