import type { Cancel } from '../../base/async/clock.js'
import { readBody, type Verdict } from '../../engine/answer.js'
import { type Effect, type Ending, execute } from '../../engine/execute.js'
import type { Correction } from '../../engine/keyless/ending.js'
import type { KeylessCall, RetrySlot } from '../../engine/keyless/retry-slot.js'
import type { Claim } from '../../engine/owner/claim.js'
import type { DoubtReason } from '../../engine/record/record.js'
import { OncewardError, type Refusal, refuse } from '../../errors.js'
import { withMember } from '../json-rpc/edit.js'
import type { Message } from '../json-rpc/message.js'
import type { Ask } from './catalog.js'
import type { ToolCaller } from './identity.js'
import type { ToolPolicy } from './policy.js'
import { CANCELLED, effectOfResponse, replayOf, withStatus } from './protocol.js'

const JSON_META = { status: 200, headers: ['content-type', 'application/json'] }

/** What a transport does for one tool call. */
export interface Channel {
  /** Sends the request to the server, and tells `call` what comes of it. */
  forward(call: ToolCall, operation: string): void
  /** Sends the request to the server, and whatever comes back straight to the client. */
  pass(): void
  /** Tells the server to stop. `cancel` is the notification, for a transport that sends one. */
  stop(cancel: Buffer): void
  readonly ask: Ask
  /** Sends the client a notification about this call. */
  notify(notification: Buffer): void
  /** Ends the call for the client. Resolves to whether the response was written. */
  respond(response: Buffer | undefined): Promise<boolean>
  /** Nothing more is wanted from the server. */
  close(): void
}

/** A tool call, with what its transport knows of it. */
export interface IncomingCall {
  readonly request: Message
  /** Given for a large request, whose arguments were read on a thread. */
  readonly argumentsDigest?: string | undefined
  readonly caller: ToolCaller
  /** For `ToolCatalog`. */
  readonly audience: string
  /** Request ids are unique within it, unless it is `shared` by clients that cannot be told apart. */
  readonly connection: string
  readonly shared: boolean
  readonly channel: Channel
}

/** How a forwarded call ended. Its client gets `response`, `refusal` or what `relay` sends, and by default a doubt. */
export type Outcome = Ending & {
  readonly response?: Message
  readonly refusal?: Refusal
  readonly relay?: () => Promise<boolean>
}

/** The answer that is stored for a JSON-RPC response. */
export function stored(body: Buffer): Ending {
  return { kind: 'done', answer: { kind: 'whole', meta: JSON_META, body } }
}

/** One protected tool call, from its arrival until its client has a response and its operation has ended. */
export class ToolCall {
  readonly incoming: IncomingCall
  /** Resolves when the call has ended. It never rejects. */
  readonly ended: Promise<void>
  /** Whether the server has been sent the request. */
  forwarded = false
  /** Whether the client is taken not to see the result. */
  gone = false
  /** Whether the client has said that it no longer wants the result. */
  cancelled = false
  /** Whether the server may still be at work on it. */
  running = false
  /** Whether the server has been told to stop. */
  stopped = false
  readonly #policy: ToolPolicy
  readonly #slot: RetrySlot
  /** The retries that wait for this call, and the call that this one waits for. */
  readonly #followers = new Set<ToolCall>()
  #leader: ToolCall | undefined
  #operation = ''
  #notified = false
  #cancelTimer: Cancel | undefined
  readonly #outcomes: Outcome[] = []
  #wake: (() => void) | undefined

  constructor(policy: ToolPolicy, incoming: IncomingCall, keyless: KeylessCall) {
    this.#policy = policy
    this.incoming = incoming
    const attempt = { gone: (): boolean => this.gone, waiting: (): void => this.#follow(), ...keyless.attempt }
    this.#slot = policy.keyless.open({ ...keyless, attempt })
    this.ended = this.#run()
      .catch((cause: unknown) =>
        this.#refuse(cause instanceof OncewardError ? cause.refusal : refuse('internal_error', { cause })),
      )
      .finally(() => this.#close())
  }

  get correction(): Correction {
    return this.#slot.correction
  }

  /** The server's response. `declared` is its own word on the effect. */
  answered(response: Message, declared?: Effect): void {
    const effect = declared ?? effectOfResponse(response)
    // An error after a cancel says only that the work was broken off.
    if (this.stopped && response.fields.error) this.lost('connection_broken')
    else if (effect === 'unknown')
      this.heard({ kind: effect, reason: declared ? 'reported' : 'gateway_error', response })
    else this.heard({ response, ...(effect === 'done' ? stored(response.bytes) : { kind: effect }) })
  }

  /** No response will come. */
  lost(reason: DoubtReason): void {
    this.heard({ kind: 'unknown', reason })
  }

  /** The last that will be heard from the server. */
  heard(outcome: Outcome): void {
    if (!this.running) return
    this.running = false
    this.#push(outcome)
  }

  /** The call is in doubt after this time, though a response that comes later still settles it. */
  doubtIn(delayMs: number, reason: DoubtReason): void {
    const { clock, timeoutMs } = this.#policy
    this.#cancelTimer?.()
    this.#cancelTimer = clock.after(delayMs, () => {
      this.#push({ kind: 'unknown', reason })
      this.#cancelTimer = clock.after(timeoutMs, () => this.lost(reason))
    })
  }

  /** The client will not see the result. The server goes on, and the next identical call adopts it. */
  left(): void {
    if (this.gone) return
    this.gone = true
    this.#slot.abandoned()
    if (this.running && !this.#cancelTimer) this.doubtIn(this.#policy.timeoutMs, 'timeout')
  }

  /** The client has cancelled. With `stops`, the work is to stop too. Gives whether the server must be told of this request. */
  cancel(stops: boolean): boolean {
    this.cancelled = true
    this.left()
    if (!stops) return false
    const leader = this.#leader
    if (leader?.running && leader.gone && [...leader.#followers].every((follower) => follower.gone)) {
      const { request, channel } = leader.incoming
      leader.#stop()
      channel.stop(Buffer.from(`{"jsonrpc":"2.0","method":"${CANCELLED}","params":{"requestId":${request.id}}}`))
    }
    // With no session, the cancel may be another client's, and the server cannot tie it to this call either.
    if (this.running && !this.incoming.shared) this.#stop()
    return this.running
  }

  /** Gives the server's progress to the retries that wait, under their own tokens. Gives whether this call's client wants it. */
  progressed(notification: Message): boolean {
    for (const follower of this.#followers) {
      const token = progressTokenOf(follower.incoming.request)
      if (token === undefined || follower.gone) continue
      follower.#notified = true
      follower.incoming.channel.notify(withMember(notification.bytes, ['params', 'progressToken'], token))
    }
    return !this.#silent
  }

  /** A client that has cancelled takes anything more about the call for an error. */
  get #silent(): boolean {
    return this.cancelled && !this.incoming.shared
  }

  async #run(): Promise<void> {
    const taken = await this.#slot.take()
    if (!('kind' in taken)) this.#operation = taken.hash
    const admitted = await this.#slot.begin()
    if (admitted.kind === 'claimed') return this.#execute(admitted)
    if (this.gone || this.#notified || !(await this.#policy.passesAfterAll(this.incoming, admitted)) || this.gone)
      return this.#answer(admitted)
    this.#slot.released()
    this.incoming.channel.pass()
  }

  async #execute(claim: Claim): Promise<void> {
    const { hash: operation } = claim.attempt
    this.#operation = operation
    const ended: Outcome | Verdict = await execute(claim, () => {
      this.forwarded = this.running = true
      this.#policy.running.set(operation, this)
      this.incoming.channel.forward(this, operation)
      return this.#next()
    })
    if (ended.kind === 'replay' || ended.kind === 'refused') return this.#answer(ended)
    const { kind, response, refusal, relay } = ended
    if (!response && !relay) await this.#refuse(refusal ?? refuse('outcome_unknown', { operation }))
    else {
      const bytes = response && (kind === 'done' ? withStatus(response, 'executed') : response.bytes)
      const delivered = await this.#respond(bytes, relay)
      if (kind === 'none') this.#slot.released()
      else if (kind === 'done' && delivered) this.#slot.delivered()
    }
    this.#slot.abandoned()
    while (kind === 'unknown' && (this.running || this.#outcomes.length > 0)) {
      const late = await this.#next()
      if (late.kind !== 'unknown') await execute(claim, async () => late)
    }
  }

  async #answer(verdict: Verdict): Promise<void> {
    if (verdict.kind === 'refused') return this.#refuse(verdict)
    const { answer } = verdict
    const replay = replayOf(answer.meta.status, await readBody(answer), this.incoming.request)
    if (await this.#respond(replay)) this.#slot.delivered()
  }

  async #refuse(refusal: Refusal): Promise<void> {
    const response = this.#silent ? undefined : await this.#policy.refusalOf(this.incoming, refusal)
    if (await this.#respond(response)) this.#slot.refused(refusal)
  }

  async #respond(response: Buffer | undefined, relay?: Outcome['relay']): Promise<boolean> {
    await this.#slot.catchUp()
    return relay ? relay() : this.incoming.channel.respond(this.#silent ? undefined : response)
  }

  #stop(): void {
    this.stopped = true
    this.doubtIn(0, 'connection_broken')
  }

  #follow(): void {
    this.#leader ??= this.#policy.running.get(this.#operation)
    if (this.#leader && this.#leader !== this) this.#leader.#followers.add(this)
  }

  #push(outcome: Outcome): void {
    this.#outcomes.push(outcome)
    this.#wake?.()
  }

  async #next(): Promise<Outcome> {
    if (this.#outcomes.length === 0) await new Promise<void>((resolve) => (this.#wake = resolve))
    return this.#outcomes.shift() as Outcome
  }

  #close(): void {
    const { running } = this.#policy
    this.running = false
    this.#cancelTimer?.()
    this.#slot.abandoned()
    if (this.#leader) this.#leader.#followers.delete(this)
    if (running.get(this.#operation) === this) running.delete(this.#operation)
    this.incoming.channel.close()
  }
}

export function progressTokenOf(request: Message): string | undefined {
  return request.tokenAt(['params', '_meta', 'progressToken'])
}
