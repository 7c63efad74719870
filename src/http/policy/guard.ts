import { NO_BYTES } from '../../base/bytes.js'
import { Hold, type MemoryPool, memory, SMALL_BYTES } from '../../base/memory.js'
import { type Answer, discard, type Verdict } from '../../engine/answer.js'
import { doubtReasonOf } from '../../engine/doubt.js'
import type { Engine } from '../../engine/engine.js'
import { type Ending, execute } from '../../engine/execute.js'
import type { Claim } from '../../engine/owner/claim.js'
import { type Attempt, RECORD_VERSION } from '../../engine/record/record.js'
import { refuseForNow } from '../../engine/settle/reconciling.js'
import { isRefusal, PROBLEMS, type Refusal, refuse } from '../../errors.js'
import { poolFor } from '../body/arrival.js'
import { Content } from '../content.js'
import type { App, Inbound, Outbound } from '../exchange.js'
import { EFFECT_HEADER, headerIn, OPERATION_HEADER, REPLAYED_HEADER, STATUS_HEADER, without } from '../headers.js'
import { isModelSdk } from '../keyless/sdk-headers.js'
import type { SdkCall, SdkRetries } from '../keyless/sdk-retries.js'
import { problemOf } from '../problem.js'
import { type Naming, RouteHistory } from '../routes/history.js'
import { keepRedirect, redirectFor } from '../routes/redirects.js'
import type { Route } from '../routes/route.js'
import type { RouteTable } from '../routes/table.js'
import { attemptOf } from './attempt.js'
import { ANYONE, type Caller, type Identify } from './callers.js'
import { CorsGrants, isCrossOrigin } from './cors.js'
import { deliver } from './deliver.js'
import { effectOf } from './effect.js'
import type { CallerSecret } from './identity/seal.js'
import { type Protectable, recognize } from './recognize.js'
import type { Report, Trace } from './report.js'
import { restoreHeaders, splitMeta } from './stored-headers.js'

export interface GuardOptions {
  readonly engine: Engine
  readonly routeTable: RouteTable
  readonly identify?: Identify | undefined
  readonly sdkRetries?: SdkRetries | undefined
  /** Is offered each request in doubt on a route with a `resending` rule. If it resolves to true, the client gets a 200. */
  readonly keep?: ((route: Route, operation: string, inbound: Inbound, body: Buffer) => Promise<boolean>) | undefined
  /** Opens a trace just before a claim is tried. */
  readonly trace?: ((inbound: Inbound, attempt: Attempt) => Trace) | undefined
  /** Hears how each mutating request ended. It must be quick, and must not throw. */
  readonly report?: ((report: Report) => void) | undefined
}

/** How a claimed call ended, with what its own client gets. */
type CallEnding = Ending & ({ readonly answer: Answer; readonly headers: string[] } | { readonly refusal: Refusal })

const NO_SECRET: CallerSecret = { key: '', credentials: '' }
const NO_CONTENT = new Content(NO_BYTES)
const ACKNOWLEDGED: Answer = { kind: 'whole', meta: { status: 200, headers: [] }, body: NO_BYTES }
const NO_ROUTES: readonly Naming[] = []

/** The HTTP policy before one app, for the proxy and every middleware. */
export class Guard {
  readonly options: GuardOptions
  readonly history: RouteHistory
  readonly cors: CorsGrants = new CorsGrants()

  constructor(options: GuardOptions) {
    this.options = options
    this.history = new RouteHistory(options.engine.records, options.routeTable)
  }

  /** Resolves when the answer has been handed over. */
  handle(inbound: Inbound, outbound: Outbound, app: App): void | Promise<void> {
    const route = this.options.routeTable.match(inbound.method, inbound.url)
    return route ? new Guarded(this, route, inbound, outbound, app).run() : app.pass({ unprotected: false })
  }

  /** Sends a refusal, which a page on another origin can read if the app allows that origin. */
  refuse(inbound: Inbound, outbound: Outbound, refusal: Refusal, status?: number): void | Promise<void> {
    const problem = problemOf(refusal, status)
    const send = (headers: string[]): void => outbound.send(problem.status, headers, problem.body)
    return isCrossOrigin(inbound) ? this.cors.fit(inbound, problem.headers).then(send) : send(problem.headers)
  }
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
  readonly #guard: Guard
  readonly #outbound: Outbound
  readonly #app: App
  /** Count a body that is kept after the app has it, and a whole answer while it is being stored. */
  #held: Hold[] | undefined
  #sdkCall: SdkCall | undefined
  /** Seals and opens the answer's secret headers. */
  #secret: CallerSecret = NO_SECRET

  constructor(guard: Guard, route: Route, inbound: Inbound, outbound: Outbound, app: App) {
    this.#guard = guard
    this.route = route
    this.inbound = inbound
    this.#outbound = outbound
    this.#app = app
  }

  async run(): Promise<void> {
    const { identify, report, sdkRetries } = this.#guard.options
    const { inbound } = this
    const fromSdk = sdkRetries !== undefined && this.route.adoptsRetries && isModelSdk(inbound.headers)
    const recognized = await recognize(inbound, this.route, fromSdk)
    if (recognized.kind === 'keyless') {
      this.outcome = 'unprotected'
      this.#app.pass(recognized)
    } else if (recognized.kind === 'refused') await this.#refuse(recognized)
    else {
      const identified = identify?.(inbound) ?? ANYONE
      const caller = identified instanceof Promise ? await identified : identified
      if ('kind' in caller) await this.#refuse(caller)
      else await this.#protect(recognized, caller)
    }
    report?.(this)
  }

  async #protect(request: Protectable, caller: Caller): Promise<void> {
    const { engine, sdkRetries } = this.#guard.options
    const { route, inbound } = this
    this.tenant = caller.tenant
    this.key = request.key
    const known = request.key === undefined ? NO_ROUTES : this.#guard.history.otherRoutes(route, inbound)
    const others = known instanceof Promise ? await known : known
    if (isRefusal(others)) return this.#answer(others, request, true)
    const credentials = route.callerOf(inbound, caller.principal, RECORD_VERSION)
    this.#secret = { key: request.key ?? request.fingerprint, credentials }
    let attempt = attemptOf(engine, { route, others, inbound, request, caller, credentials }, () => this.#outbound.gone)
    if (request.key === undefined && sdkRetries) {
      this.#sdkCall = sdkRetries.open(inbound, this.#outbound, attempt, () => this.refusal)
      const placed = await this.#sdkCall.slot.take()
      if ('kind' in placed) return this.#answer(placed, request, true)
      attempt = placed
    }
    this.operation = attempt.hash

    const trace = this.#guard.options.trace?.(inbound, attempt)
    const admitted = await (this.#sdkCall?.slot.begin() ?? engine.begin(attempt))
    trace?.admitted(admitted)
    const doubt = admitted.kind === 'refused' && admitted.code === 'outcome_unknown' && admitted.operation
    if (admitted.kind === 'claimed') await this.#execute(admitted, request, trace)
    else if (doubt && (await this.#keep(doubt, request))) await this.#deliver('kept', ACKNOWLEDGED, [])
    else {
      const meta = admitted.kind === 'refused' && (await redirectFor(engine.records, attempt, admitted, this.#secret))
      await this.#answer(
        meta ? { kind: 'replay', answer: { kind: 'whole', meta, body: NO_BYTES } } : admitted,
        request,
        true,
      )
    }
    trace?.end(this)
  }

  async #execute(claim: Claim, request: Protectable, trace: Trace | undefined): Promise<void> {
    const operation = claim.attempt.hash
    this.operation = operation
    const added = [OPERATION_HEADER, operation, ...(trace?.upstream() ?? [])]
    const ended = await execute(claim, () => this.#call(request, added, claim.attempt))
    for (const hold of this.#held ?? []) hold.release()
    if (ended.kind === 'none' && 'answer' in ended && request.key !== undefined) {
      await keepRedirect(this.#guard.options.engine.records, claim.attempt, ended.answer.meta, this.#secret)
    }
    if (ended.kind === 'unknown' && (await this.#keep(operation, request))) {
      if ('answer' in ended && ended.answer.kind !== 'whole') void discard(ended.answer.chunks)
      return this.#deliver('kept', ACKNOWLEDGED, [])
    }
    if ('headers' in ended) return this.#deliver('executed', ended.answer, ended.headers)
    return this.#answer('refusal' in ended ? ended.refusal : ended, request, false)
  }

  async #call(request: Protectable, added: readonly string[], attempt: Attempt): Promise<CallEnding> {
    const operation = attempt.hash
    const reply = await this.#app.call(this.#takeBody(request), added)
    if (reply.kind === 'unsent') {
      return { kind: 'none', refusal: refuse('upstream_unreachable', { operation, cause: reply.cause }) }
    }
    if (reply.kind === 'broken') {
      const reason = reply.reason ?? doubtReasonOf(reply.cause) ?? 'connection_broken'
      const { cause } = reply
      const refusal = this.#guard.options.engine.reconciles(attempt)
        ? refuseForNow(operation, cause)
        : refuse('outcome_unknown', { operation, cause })
      return { kind: 'unknown', reason, refusal }
    }

    const { meta } = reply
    const whole = reply.kind === 'whole' ? reply.body : undefined
    if (whole) this.#count(memory.answers, whole.length)
    const effect = this.route.effectOf?.(meta, whole) ?? effectOf(meta, whole, this.route.provesNothingRan)
    if (effect === 'done') {
      const { stored, first } = splitMeta(meta, this.key, this.#secret)
      return { kind: effect, answer: { ...reply, meta: stored }, headers: first }
    }
    const headers = without(meta.headers, 'content-length', STATUS_HEADER, EFFECT_HEADER)
    if (effect === 'none') return { kind: effect, answer: reply, headers }
    const reason = headerIn(meta.headers, EFFECT_HEADER) === undefined ? 'gateway_error' : 'reported'
    return { kind: effect, reason, answer: reply, headers }
  }

  /** The app may work for minutes, and a large body is not kept in memory for that long without need. */
  #takeBody(request: Protectable): Buffer {
    const { body, content } = request
    const bytes = body.length + (content.bytes === body ? 0 : content.bytes.length)
    if (this.route.resending || this.route.rewriteReplay) this.#count(poolFor(this.inbound.headers), bytes)
    else if (bytes > SMALL_BYTES) {
      request.body = NO_BYTES
      request.content = NO_CONTENT
    }
    return body
  }

  #count(pool: MemoryPool, bytes: number): void {
    if (bytes <= SMALL_BYTES) return
    const hold = new Hold()
    hold.resize(pool, bytes)
    this.#held = [...(this.#held ?? []), hold]
  }

  async #keep(operation: string, { body }: Protectable): Promise<boolean> {
    const { route } = this
    return (
      route.resending !== undefined && (await this.#guard.options.keep?.(route, operation, this.inbound, body)) === true
    )
  }

  /** `unsent` is true while nothing has been run, so that a route that fails open may still pass it on. */
  #answer(verdict: Verdict, request: Protectable, unsent: boolean): void | Promise<void> {
    const { route } = this
    if (verdict.kind === 'replay') {
      const replay = (answer: Answer): void | Promise<void> =>
        this.#deliver('replayed', answer, restoreHeaders(answer.meta, this.#secret))
      if (!route.rewriteReplay) return replay(verdict.answer)
      return Promise.resolve(route.rewriteReplay(verdict.answer, request.content)).then(replay)
    }
    if (verdict.code !== 'store_unavailable' || verdict.ran || !route.failsOpen || !unsent) return this.#refuse(verdict)
    this.outcome = 'unprotected'
    this.refusal = verdict
    this.#app.pass({ body: request.body, unprotected: true })
  }

  #deliver(outcome: 'executed' | 'replayed' | 'kept', answer: Answer, headers: string[]): void | Promise<void> {
    if (!this.#sdkCall) return this.#send(outcome, answer, headers)
    return this.#sdkCall.watch(answer).then((watched) => this.#send(outcome, watched, headers))
  }

  #send(outcome: 'executed' | 'replayed' | 'kept', answer: Answer, headers: string[]): void | Promise<void> {
    this.outcome = outcome
    this.status = answer.meta.status
    headers.push(STATUS_HEADER, outcome)
    if (outcome === 'replayed') headers.push(REPLAYED_HEADER, 'true')
    const { inbound } = this
    if (!isCrossOrigin(inbound)) return deliver(inbound, this.#outbound, answer, headers)
    const { cors } = this.#guard
    if (outcome === 'executed') return deliver(inbound, this.#outbound, answer, cors.learn(inbound, headers))
    return cors.fit(inbound, headers).then((fitted) => deliver(inbound, this.#outbound, answer, fitted))
  }

  #refuse(refusal: Refusal): void | Promise<void> {
    this.refusal = refusal
    const usual = refusal.relayed?.status ?? PROBLEMS[refusal.code].status
    this.status = refusal.code === 'body_mismatch' ? this.route.mismatchStatus : usual
    return this.#guard.refuse(this.inbound, this.#outbound, refusal, this.status)
  }
}
