import type { Logger } from 'pino'
import { sleep } from '../../../base/async/clock.js'
import { readBody, type Stream, type Verdict, type Whole } from '../../../engine/answer.js'
import type { Engine } from '../../../engine/engine.js'
import { type Ending, execute } from '../../../engine/execute.js'
import type { Claim } from '../../../engine/owner/claim.js'
import { type Description, describe } from '../../../engine/record/description.js'
import { callerDigest } from '../../../engine/record/identity.js'
import { type Attempt, DEFAULT_POLICY, type OperationPolicy } from '../../../engine/record/record.js'
import { isRefusal, messageOf, OncewardError, PROBLEMS, type Refusal, refuse } from '../../../errors.js'
import type { Route } from '../../../http/routes/route.js'
import { errorAnswer, type Fields, type Frame, fieldsOf, responseTo } from '../protocol.js'
import { provesCallRefused } from '../refusal.js'
import type { KeyedRequest, Run } from './calls.js'
import type { FrameQueue, Slot } from './frame-queue.js'
import { invitesRepeat, isResumable } from './methods.js'
import type { Peer } from './peer.js'
import { GRANT_TTL_MS, isUnmatched, type Rescue } from './rescue.js'
import { ANSWERS_META, ANSWERS_VERSION, decodeAnswers, encodeAnswer } from './stored-answers.js'

/** A node reports once and does not try again, so the relay tries for it through a store outage of this length. */
const REPORT_PATIENCE_MS = 300_000
const REPORT_RETRY_MS = 1000
const TAKEN: Fields = { ok: true, payload: { ok: true } }

export interface CallContext {
  readonly engine: Engine
  readonly routes: readonly Route[]
  /** How long a duplicate waits for the first answer. */
  readonly waitMs: number
  readonly rescue: Rescue | undefined
  readonly onDuplicateReport: (tenant: string, run: Run) => void
  readonly log: Logger
}

/** The connection that a call came on. */
export interface Link {
  readonly up: FrameQueue
  readonly down: FrameQueue
  /** Whether either end has closed. */
  readonly ending: boolean
}

/** OpenClaw's last answer. It keeps its slot among the client's frames while it is being stored. */
interface FinalResponse {
  readonly answer: Fields
  readonly frame: Frame
  readonly slot: Slot
}

/** How a call ended, with what its client is told in place of OpenClaw's last answer. */
type CallEnding = Ending & { readonly instead?: Frame | Refusal | undefined }

/** One call on its way through the engine, from its request frame to its last answer. */
export class RelayedCall {
  readonly #context: CallContext
  readonly #link: Link
  readonly #peer: Peer
  readonly #call: KeyedRequest
  readonly #id: string
  /** Set while OpenClaw has the request and owes an answer. */
  #listener: { interim(answer: Fields): void; final(final: FinalResponse | undefined): void } | undefined
  #final: FinalResponse | undefined

  constructor(context: CallContext, link: Link, peer: Peer, call: KeyedRequest, id: string) {
    this.#context = context
    this.#link = link
    this.#peer = peer
    this.#call = call
    this.#id = id
  }

  /** Resolves when the client has had its last answer. */
  async run(request: Frame): Promise<void> {
    const { up } = this.#link
    const slot = up.reserve(request)
    // Later frames wait until this call is claimed. They do not wait behind a duplicate, whose answer may need them.
    const unblock = (): void => up.fill(slot)
    const attempt = this.#attempt(unblock)
    const admitted = await this.#retryReport(() => this.#context.engine.begin(attempt), unblock)
    if (admitted.kind === 'claimed') return this.#execute(admitted, request, slot)
    unblock()
    return this.#answer(admitted)
  }

  /** Takes a response with this call's id. False when the call is not waiting for one. */
  takeResponse(answer: Fields, frame: Frame): boolean {
    const listener = this.#listener
    if (!listener) return false
    if (this.#call.method === 'agent' && answer.ok === true && fieldsOf(answer.payload).status === 'accepted') {
      this.#link.down.send(frame)
      listener.interim(answer)
    } else {
      this.#listener = undefined
      this.#final = { answer, frame, slot: this.#link.down.reserve(frame) }
      listener.final(this.#final)
    }
    return true
  }

  upstreamClosed(): void {
    this.#listener?.final(undefined)
  }

  #attempt(waiting: () => void): Attempt {
    const { engine, routes, waitMs } = this.#context
    const { route, key, fingerprint } = this.#call
    const { tenant, authority, authorityInVersion1 } = this.#peer
    const policy = policyOf(this.#call, routes, waitMs)
    const caller = callerDigest(key, authority)
    const callerInVersion1 = (): string => callerDigest(key, authorityInVersion1)
    const gone = (): boolean => this.#link.ending && !this.#call.report
    return {
      hash: engine.hash(tenant, route, key),
      tenant,
      caller,
      callerInVersion1,
      fingerprint,
      policy,
      describe: (): Description => describeCall(this.#call, this.#id),
      gone,
      waiting,
    }
  }

  async #execute(claim: Claim, request: Frame, slot: Slot): Promise<void> {
    const ended = await execute(claim, () => this.#relay(claim.attempt.hash, request, slot))
    if (ended.kind === 'replay' || ended.kind === 'refused') return this.#answer(ended)
    try {
      // The stream ends when its last answer has been stored.
      if (ended.kind === 'done') await readBody(ended.answer)
    } catch (error) {
      return this.#refuse(refusalOf(error))
    }
    const reply = ended.instead ?? this.#final?.frame
    return isRefusal(reply) ? this.#refuse(reply) : this.#reply(reply)
  }

  async #relay(operation: string, request: Frame, slot: Slot): Promise<CallEnding> {
    const { method, key } = this.#call
    const sent = await this.#send(request, slot)
    if (!sent) return this.#notTaken(operation, refuse('upstream_unreachable', { operation }))
    const interim = await Promise.race([sent.interim, sent.final.then(() => undefined)])
    if (interim) return { kind: 'done', answer: bothAnswers(interim, sent.final, key) }
    const final = await sent.final
    if (!final) throw brokenConnection()
    if (invitesRepeat(method, final.answer)) return { kind: 'none' }
    if (provesCallRefused(method, final.answer)) return this.#notTaken(operation, undefined)
    return { kind: 'done', answer: oneAnswer(final.answer, key) }
  }

  /** Resolves to `undefined` when the request provably did not leave. */
  #send(
    request: Frame,
    slot: Slot,
  ): Promise<{ interim: Promise<Fields>; final: Promise<FinalResponse | undefined> } | undefined> {
    return new Promise((resolve) =>
      this.#link.up.fill(slot, request, (written) => {
        if (!written) return resolve(undefined)
        const [interim, final] = [pending<Fields>(), pending<FinalResponse | undefined>()]
        this.#listener = { interim: interim.resolve, final: final.resolve }
        resolve({ interim: interim.promise, final: final.promise })
      }),
    )
  }

  /** OpenClaw did nothing: it said so, or the request never left, and then `unsent` is the answer. */
  async #notTaken(operation: string, unsent: Refusal | undefined): Promise<CallEnding> {
    const { rescue, log } = this.#context
    const { report, key } = this.#call
    const final = this.#final
    const lost = rescue && report && (!final || isUnmatched(final.answer))
    const unblock = (): void => final && this.#link.down.fill(final.slot)
    const result = lost ? await this.#retryReport(() => rescue.deliver(this.#peer, report), unblock) : undefined
    if (result?.kind !== 'rescued') return { kind: 'none', instead: result?.kind === 'refused' ? result : unsent }
    log.info({ operation }, 'Rescued an exec.finished that OpenClaw would have dropped')
    return { kind: 'done', answer: oneAnswer(TAKEN, key), instead: responseTo(this.#id, TAKEN) }
  }

  /** Repeats a step of a report for as long as trying again may help. Any other call's client retries for itself. */
  async #retryReport<Result>(step: () => Promise<Result>, unblock: () => void): Promise<Result> {
    const { clock } = this.#context.engine.records
    const deadline = clock.monotonic() + (this.#call.report ? REPORT_PATIENCE_MS : 0)
    for (;;) {
      const result = await step()
      if (!isRefusal(result) || !PROBLEMS[result.code].retry || clock.monotonic() >= deadline) return result
      unblock()
      await sleep(clock, REPORT_RETRY_MS)
    }
  }

  async #answer(verdict: Verdict): Promise<void> {
    if (verdict.kind === 'refused') return this.#refuse(verdict)
    const { key, report } = this.#call
    if (report) this.#context.onDuplicateReport(this.#peer.tenant, report)
    try {
      for await (const answer of decodeAnswers(verdict.answer, key)) this.#reply(responseTo(this.#id, answer))
    } catch (error) {
      // A duplicate stops following a live answer when its connection ends, which says nothing of the first call.
      this.#refuse(this.#link.ending ? refuse('in_progress') : refusalOf(error))
    }
  }

  #refuse(refusal: Refusal): void {
    const { code, operation, cause } = refusal
    if (cause) this.#context.log.warn({ route: this.#call.route, operation, code }, messageOf(cause))
    this.#reply(responseTo(this.#id, errorAnswer(refusal)))
  }

  #reply(frame: Frame | undefined): void {
    if (this.#final) this.#link.down.fill(this.#final.slot, frame)
    else if (frame) this.#link.down.send(frame)
  }
}

/** A key lasts as on the route that is declared with the call's route id, or else as on `default`. */
function policyOf({ route, method, report }: KeyedRequest, routes: readonly Route[], waitMs: number): OperationPolicy {
  const { ttlMs, graceMs, doubtMs } = (routes.find(({ id }) => id === route) ?? routes.at(-1))?.policy ?? DEFAULT_POLICY
  return {
    route,
    schemaVersion: ANSWERS_VERSION,
    // A report must be remembered for longer than its grant lasts, or a repeat of it would be rescued.
    ttlMs: report ? Math.max(ttlMs, GRANT_TTL_MS) : ttlMs,
    graceMs,
    doubtMs,
    onInDoubt: isResumable(method) ? 'retry' : 'refuse',
    waitMs,
  }
}

function describeCall({ method, key, sessionKey }: KeyedRequest, frameId: string): Description {
  return describe({ method, requestId: frameId, labels: sessionKey ? ['session', sessionKey] : undefined }, key)
}

function oneAnswer(answer: Fields, key: string): Whole {
  return { kind: 'whole', meta: ANSWERS_META, body: encodeAnswer(answer, key) }
}

/** The two answers of `agent` are stored as a stream, so that a duplicate hears `accepted` while the run goes on. */
function bothAnswers(interim: Fields, ended: Promise<FinalResponse | undefined>, key: string): Stream {
  async function* chunks(): AsyncGenerator<Buffer> {
    yield encodeAnswer(interim, key)
    const final = await ended
    if (!final) throw brokenConnection()
    yield encodeAnswer(final.answer, key)
  }
  return { kind: 'stream', meta: ANSWERS_META, length: undefined, chunks: chunks() }
}

function pending<Value>(): { promise: Promise<Value>; resolve: (value: Value) => void } {
  let resolve!: (value: Value) => void
  const promise = new Promise<Value>((settle) => {
    resolve = settle
  })
  return { promise, resolve }
}

function brokenConnection(): Error {
  return Object.assign(new Error('The WebSocket to OpenClaw closed before the call was answered'), {
    code: 'ECONNRESET',
  })
}

function refusalOf(error: unknown): Refusal {
  return error instanceof OncewardError ? error.refusal : refuse('store_unavailable', { cause: error })
}
