import { discard } from '../engine/answer.js'
import { refuse } from '../errors.js'
import type { App, Outbound, PassThrough, Reply } from '../http/exchange.js'
import { headerIn, REPLAYED_HEADER, without } from '../http/headers.js'
import { sendProblem } from '../http/problem.js'

/** Stored with an answer whose caller the app authenticated only after Onceward. No client sees it. */
const AUTHENTICATED_LATE = 'onceward-authenticated-late'
export const LATE_AUTHENTICATION =
  'The app authenticates after Onceward, and a replay would skip that. The app must put Onceward after the authentication.'

/** What is known of one request's caller. */
export interface Authentication {
  /** Whether the app had authenticated the caller when the request reached Onceward. */
  wasDone(): boolean
  /** Whether it has done so since. */
  wasLate(): boolean | Promise<boolean>
}

/**
 * Stands between the guard and one request's handlers and client, so that no replay skips the app's authentication.
 * A caller who is unknown to the app before the handlers, and known after them, was authenticated by one of them. Such
 * an answer is marked, and is withheld from any duplicate that has not been authenticated. Running those handlers for
 * the duplicate is no way out, because any of them may be the one that has the effect.
 */
export class ReplayCheck implements App, Outbound {
  readonly #authentication: Authentication
  readonly #outbound: Outbound
  readonly #app: App

  constructor(authentication: Authentication, outbound: Outbound, app: App) {
    this.#authentication = authentication
    this.#outbound = outbound
    this.#app = app
  }

  pass(passThrough: PassThrough): void {
    this.#app.pass(passThrough)
  }

  call(body: Buffer, added: readonly string[]): Promise<Reply> {
    if (this.#authentication.wasDone()) return this.#app.call(body, added)
    return this.#app.call(body, added).then(async (reply) => {
      if (!('meta' in reply) || !(await this.#authentication.wasLate())) return reply
      return { ...reply, meta: { ...reply.meta, headers: [...reply.meta.headers, AUTHENTICATED_LATE, 'true'] } }
    })
  }

  get gone(): boolean {
    return this.#outbound.gone
  }

  onClose(listener: (delivered: boolean) => void): void {
    this.#outbound.onClose(listener)
  }

  send(status: number, headers: string[], body: Buffer): void {
    const allowed = this.#allow(headers)
    if (allowed) this.#outbound.send(status, allowed, body)
  }

  async stream(status: number, headers: string[], chunks: AsyncIterable<Buffer>): Promise<void> {
    const allowed = this.#allow(headers)
    if (allowed) return this.#outbound.stream(status, allowed, chunks)
    void discard(chunks)
  }

  /** The headers to send, or `undefined` when a refusal has been sent in place of the answer. */
  #allow(headers: string[]): string[] | undefined {
    if (!headerIn(headers, AUTHENTICATED_LATE)) return headers
    if (!headerIn(headers, REPLAYED_HEADER) || this.#authentication.wasDone())
      return without(headers, AUTHENTICATED_LATE)
    const detail = `The first request with this key has run, but its answer is withheld. ${LATE_AUTHENTICATION}`
    sendProblem(this.#outbound, refuse('wrong_tenant', { detail }))
    return undefined
  }
}
