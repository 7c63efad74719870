import { PROBLEMS, type Refusal, refuse } from '../errors.js'
import type { Answer, Verdict } from '../operations/answer.js'
import { type Claim, doubtReason } from '../operations/claim.js'
import type { Engine } from '../operations/engine.js'
import { callerDigest } from '../operations/identity.js'
import type { Attempt } from '../operations/record.js'
import { ANYONE, type Caller, type Identify } from './callers.js'
import type { Catalogue } from './catalogue.js'
import { credentialsOf } from './credentials.js'
import { deliver } from './deliver.js'
import type { App, Inbound, Outbound } from './exchange.js'
import { headerOf, OPERATION_HEADER, REPLAYED_HEADER, STATUS_HEADER, without } from './headers.js'
import { keyOnPath } from './path.js'
import { sendProblem } from './problem.js'
import { type Protectable, recognize } from './recognize.js'
import type { Report, Trace } from './report.js'
import type { Route } from './route.js'
import { retryCountOf, type SdkRetries } from './sdk-retries.js'
import { restoreHeaders, splitMeta } from './stored-headers.js'

export interface GuardOptions {
  readonly engine: Engine
  readonly catalogue: Catalogue
  readonly identify?: Identify | undefined
  readonly sdkRetries?: SdkRetries | undefined
  /** Opens a trace just before a claim is tried. */
  readonly trace?: ((inbound: Inbound, attempt: Attempt) => Trace) | undefined
  /** Hears how each mutating request ended. It must be quick, and must not throw. */
  readonly report?: ((report: Report) => void) | undefined
}

const NO_BODY = Buffer.alloc(0)
const TIME_ZONE = /^[\w/+:-]{1,64}$/

/** The HTTP policy, for the proxy and every middleware. Resolves when the answer has been handed over. */
export function guard(options: GuardOptions, inbound: Inbound, outbound: Outbound, app: App): void | Promise<void> {
  const route = options.catalogue.match(inbound.method, inbound.url)
  return route ? new Guarded(options, route, inbound, outbound, app).run() : app.pass({ unprotected: false })
}

/** One mutating request on its way through the policy. */
class Guarded implements Report {
  readonly route: Route
  readonly inbound: Inbound
  tenant: string = ANYONE.tenant
  outcome: Report['outcome'] = 'refused'
  key: string | undefined
  operation: string | undefined
  status: number | undefined
  refusal: Refusal | undefined
  readonly #options: GuardOptions
  readonly #outbound: Outbound
  readonly #app: App

  constructor(options: GuardOptions, route: Route, inbound: Inbound, outbound: Outbound, app: App) {
    this.#options = options
    this.route = route
    this.inbound = inbound
    this.#outbound = outbound
    this.#app = app
  }

  async run(): Promise<void> {
    const { identify, report, sdkRetries } = this.#options
    const { inbound } = this
    const retryCount = sdkRetries && retryCountOf(inbound)
    const recognized = await recognize(inbound, this.route, retryCount !== undefined)
    if (recognized.kind === 'keyless') {
      this.outcome = 'unprotected'
      this.#app.pass(recognized)
    } else if (recognized.kind === 'refused') this.#refuse(recognized)
    else {
      const identified = identify?.(inbound) ?? ANYONE
      const caller = identified instanceof Promise ? await identified : identified
      if ('kind' in caller) this.#refuse(caller)
      else await this.#protect(recognized, caller, retryCount ?? 0)
    }
    report?.(this)
  }

  async #protect(request: Protectable, caller: Caller, retryCount: number): Promise<void> {
    const { engine, sdkRetries } = this.#options
    this.tenant = caller.tenant
    this.key = request.key
    let attempt = this.#attempt(request, caller)
    if (request.key === undefined && sdkRetries) {
      const placed = await sdkRetries.place(attempt, retryCount, this.#outbound, () => this.refusal)
      if ('kind' in placed) return this.#answer(placed, request.body)
      attempt = placed
    }
    this.operation = attempt.hash
    const trace = this.#options.trace?.(this.inbound, attempt)
    const admitted = await engine.begin(attempt)
    trace?.admitted(admitted)
    await (admitted.kind === 'claimed'
      ? this.#execute(admitted, request.body, trace)
      : this.#answer(admitted, request.body))
    trace?.end(this)
  }

  #attempt({ key, fingerprint }: Protectable, { tenant, principal }: Caller): Attempt {
    const { route, inbound } = this
    // Without a key the fingerprint takes its place, both as the name and as the salt.
    const name = key ?? fingerprint
    const scoped = route.keyPerPath ? keyOnPath(inbound.url, name) : name
    // A webhook's tokens and signatures change between deliveries, and the provider is the only caller.
    const who = route.webhook ? '' : principal ? `\n${principal}` : credentialsOf(inbound.headers, route.callerHeaders)
    const timeZone = headerOf(inbound.headers, 'time-zone')
    return {
      hash: this.#options.engine.hash(tenant, route.id, scoped),
      tenant,
      caller: callerDigest(name, who),
      fingerprint,
      terms: route.terms,
      timeZone: timeZone && TIME_ZONE.test(timeZone) ? timeZone : undefined,
      gone: (): boolean => this.#outbound.gone,
    }
  }

  async #execute(claim: Claim, body: Buffer, trace: Trace | undefined): Promise<void> {
    const operation = claim.attempt.hash
    const reply = await this.#app.call(body, [OPERATION_HEADER, operation, ...(trace?.upstream() ?? [])])
    if (reply.kind === 'broken') return this.#refuse(await claim.abandon(doubtReason(reply.cause), reply.cause))
    if (reply.kind === 'unsent') {
      await claim.release()
      return this.#refuse(refuse('upstream_unreachable', { operation, cause: reply.cause }))
    }
    if (this.route.releases(reply.meta, reply.kind === 'whole' ? reply.body : undefined)) {
      await claim.release()
      return this.#deliver('executed', reply, without(reply.meta.headers, 'content-length', STATUS_HEADER))
    }
    const { stored, first } = splitMeta(reply.meta, this.key)
    const headers = restoreHeaders(stored, this.key).concat(first)
    if (reply.kind === 'stream') {
      return this.#deliver('executed', { ...reply, chunks: claim.stream({ ...reply, meta: stored }) }, headers)
    }
    const instead = await claim.complete(stored, reply.body)
    return instead ? this.#answer(instead, undefined) : this.#deliver('executed', reply, headers)
  }

  /** `unsentBody` is given while nothing has been run, so that a route that fails open may still pass it on. */
  #answer(verdict: Verdict, unsentBody: Buffer | undefined): void | Promise<void> {
    const { route } = this
    if (verdict.kind === 'replay') {
      const { meta } = verdict.answer
      // Nothing has shown that this delivery is the provider's, so it may not read the answer.
      if (route.webhook && !route.webhook.verify)
        return this.#deliver('replayed', { kind: 'whole', meta, body: NO_BODY }, [])
      return this.#deliver('replayed', verdict.answer, restoreHeaders(meta, this.key))
    }
    if (verdict.code !== 'store_unavailable' || verdict.ran || !route.failsOpen || !unsentBody)
      return this.#refuse(verdict)
    this.outcome = 'unprotected'
    this.refusal = verdict
    this.#app.pass({ body: unsentBody, unprotected: true })
  }

  #deliver(outcome: 'executed' | 'replayed', answer: Answer, headers: string[]): void | Promise<void> {
    this.outcome = outcome
    this.status = answer.meta.status
    headers.push(STATUS_HEADER, outcome)
    if (outcome === 'replayed') headers.push(REPLAYED_HEADER, 'true')
    return deliver(this.inbound, this.#outbound, answer, headers)
  }

  #refuse(refusal: Refusal): void {
    this.refusal = refusal
    const usual = refusal.relayed?.status ?? PROBLEMS[refusal.code].status
    this.status = refusal.code === 'body_mismatch' ? this.route.mismatchStatus : usual
    sendProblem(this.#outbound, refusal, this.status)
  }
}
