import { hash } from 'node:crypto'
import { sleep } from '../../base/async/clock.js'
import { type ErrorCode, PROBLEMS, type Refusal, refuse } from '../../errors.js'
import { newStamp } from '../../store/stamp.js'
import type { Admitted } from '../duplicates/admission.js'
import { execute } from '../execute.js'
import { decodeRecord } from '../record/codec.js'
import { isFree } from '../record/decide.js'
import { digest, recordId } from '../record/identity.js'
import type { Attempt, OperationRecord } from '../record/record.js'
import { afterDelivery, type Correction, correctionOf, editSurely, type SlotContext } from './ending.js'
import { JUST_TAKEN, type StoredSlot } from './lists.js'
import { type Look, Search } from './search.js'

const POLL_MS = 50
/** A client that hangs up and calls again at once may be heard in the other order. */
const REORDER_MS = 20
/** A stored answer outlasts the window by this much, so that an adopted answer is still there. */
const ANSWER_MARGIN_MS = 2000
/** A call that was joined in its first moments has its record within this time. */
const CLAIM_MS = 1000
/** These refusals show that the operation is free. */
const NOTHING_RAN: ReadonlySet<ErrorCode> = new Set(['upstream_unreachable', 'rate_limited', 'quota_exceeded'])

export interface KeylessCall {
  /**
   * Calls are identical when their `tenant`, `caller`, `fingerprint` and host are. Without `keyed`, its `hash` and the
   * lifetimes in its policy are replaced.
   */
  readonly attempt: Attempt
  /** How long after its client left a call can be adopted. */
  readonly windowMs: number
  /** How long a client may wait on a frozen process before it retries. A dead holder's call is kept that much longer. */
  readonly patienceMs?: number | undefined
  /** For this long after a call, every identical one gets its result, seen or not. At most `windowMs`. */
  readonly dedupeMs?: number | undefined
  /** The client's own count, from 0, if it can be believed. Attempt 0 never adopts. */
  readonly attemptNumber?: number | undefined
  /** For clients that give up on a call without closing anything. See `KeylessCalls`. */
  readonly session?: string | undefined
  /**
   * For a call that has a key, which may have been made up anew for a retry. `attempt` is then the keyed one, and this
   * is the `caller` that the call would have without a key. An unused key adopts as no key does, and keeps the result.
   */
  readonly keyed?: { readonly caller: string } | undefined
  /** The list in which version 0.1 keeps these calls. The slot is copied there, and a numbered retry looks there too. */
  readonly formerList?: string | undefined
}

/** One request's place among the identical calls of its caller, from its arrival until its client has the result or has gone. */
export class RetrySlot {
  readonly #context: SlotContext
  readonly #call: KeylessCall
  readonly #list: string
  /** The slot as it is written if nothing is adopted. */
  readonly #own: StoredSlot
  #slot: StoredSlot
  #taking: Promise<Attempt | Refusal> | undefined
  /** The claim of the request's own operation, if it was sent together with the slot. */
  #early: Promise<Admitted> | undefined
  readonly #openedAt: number
  #mayClaim = true
  #joinedRunning = false
  /** Whether the request's own operation may have had an effect. */
  #begun = false
  #ended = false

  constructor(context: SlotContext, call: KeylessCall) {
    const { attempt, keyed, session, windowMs, patienceMs = 0 } = call
    const { engine, holders } = context
    const { tenant, fingerprint, target } = attempt
    const holder = newStamp()
    this.#context = context
    this.#call = call
    this.#openedAt = engine.records.clock.monotonic()
    this.#list = digest(
      JSON.stringify([engine.deployment, tenant, (keyed ?? attempt).caller, fingerprint, target?.host ?? '']),
    )
    this.#own = {
      operation: keyed ? attempt.hash : hash('sha256', this.#list + holder),
      holder,
      retryCount: call.attemptNumber ?? 0,
      leftMs: engine.leaseMs + patienceMs + windowMs,
      caller: attempt.caller,
      // Without a key the fingerprint salts the caller's digest, so it stays out of the store.
      fingerprint: keyed ? fingerprint : this.#list,
      session: session === undefined ? undefined : digest(session),
      ...JUST_TAKEN,
    }
    this.#slot = this.#own
    holders.add(holder, { list: this.#list, keepMs: this.#own.leftMs })
  }

  /** Finds the operation that this request stands for. `begin` does so too: call this to learn it beforehand. */
  take(): Promise<Attempt | Refusal> {
    this.#taking ??= this.#take()
      .catch((cause: unknown) => refuse('store_unavailable', { cause }))
      .then((taken) => {
        if ('kind' in taken || (taken.hash !== this.#own.operation && !this.#call.keyed)) this.#dropEarly()
        return taken
      })
    return this.#taking
  }

  /** As `Engine.begin`. A request whose client has gone gets no claim: its retry may have been served elsewhere. */
  async begin(): Promise<Admitted> {
    const { engine } = this.#context
    const attempt = await this.take()
    if ('kind' in attempt) return attempt
    const admitted = await (this.#call.keyed && attempt.hash !== this.#own.operation
      ? this.#copyToKey(attempt)
      : this.#mayClaim
        ? (this.#early ?? engine.begin(attempt))
        : engine.join(attempt))
    if (admitted.kind === 'refused' && admitted.code === 'store_unavailable' && !admitted.ran) this.#begun = false
    if (admitted.kind !== 'claimed') return admitted
    await this.catchUp()
    return this.#ended || attempt.gone?.() ? admitted.release().then(() => refuse('in_progress')) : admitted
  }

  /** Await it before sending a result. After a pause, a write to a client that has left would look like a delivery. */
  catchUp(): Promise<void> {
    return this.#context.holders.catchUp()
  }

  /** The caller has the result. The next identical call is a deliberate one. */
  delivered(): void {
    this.#end(false, this.#call.dedupeMs)
  }

  /** The operation was released, so there is nothing to adopt. */
  released(): void {
    this.#end(false)
  }

  /** For a transport that may learn more later. It is small, and keeps nothing of the request alive. */
  get correction(): Correction {
    return correctionOf(this.#context, this.#list, this.#slot, this.#openedAt, this.#call.dedupeMs)
  }

  /** The caller has gone without the result. The next identical call adopts this one. */
  abandoned(): void {
    this.#end(true)
  }

  /** The caller got a refusal. One that leaves the outcome open is not a result, so a retry meets the same operation. */
  refused({ code }: Refusal): void {
    this.#end(code === 'outcome_unknown' || (PROBLEMS[code].retry && !NOTHING_RAN.has(code)))
  }

  async #take(): Promise<Attempt | Refusal> {
    const { attemptNumber, formerList, keyed, windowMs } = this.#call
    const { engine, lists } = this.#context
    const own = this.#own
    const keyInUse = keyed !== undefined && (await this.#recordOf(own)) !== undefined
    const considers = (slot: StoredSlot): boolean => (keyInUse ? slot.operation === own.operation : attemptNumber !== 0)
    if (formerList && attemptNumber) await this.#search(formerList, (slot) => slot.caller === undefined)
    // Most calls are not retries, so the claim is sent with the slot and shares its commit. Where tenants have limits,
    // that is done only for a known first attempt: a retry's needless claim would count against them.
    const isNew = attemptNumber === 0 || (!attemptNumber && !engine.context.budget && lists.seemsEmpty(this.#list))
    const placing = this.#slot === own ? this.#search(this.#list, considers) : this.#put(this.#list)
    const ownAttempt = this.#attemptFor(own)
    if (isNew && !keyInUse && !this.#ended) this.#early = engine.begin(ownAttempt)
    await placing
    if (this.#ended) return refuse('in_progress')

    if (this.#slot.operation !== own.operation && (keyed || this.#slot.ageMs >= windowMs)) await this.#checkAdopted()
    if (formerList) await this.#put(formerList)
    this.#begun = true
    return this.#slot.operation === own.operation && this.#early ? ownAttempt : this.#attemptFor(this.#slot)
  }

  #dropEarly(): void {
    void this.#early?.then((admitted) => (admitted.kind === 'claimed' ? admitted.release() : undefined))
    this.#early = undefined
  }

  #attemptFor(slot: StoredSlot): Attempt {
    const { attempt, keyed, windowMs } = this.#call
    const own = this.#own
    const { operation, caller = attempt.caller, fingerprint = attempt.fingerprint } = slot
    if (keyed && operation === own.operation) return attempt
    const policy = { ...attempt.policy, ttlMs: windowMs + ANSWER_MARGIN_MS, graceMs: 0, doubtMs: own.leftMs }
    return { ...attempt, hash: operation, aliases: undefined, caller, fingerprint, policy }
  }

  /** Puts this request's slot into a list, in the place of the one that it adopts, if there is one. */
  async #search(list: string, considers: (slot: StoredSlot) => boolean): Promise<void> {
    const { engine, lists, holders } = this.#context
    const { leaseMs, records } = engine
    const { clock } = records
    const own = this.#own
    const { windowMs, attemptNumber, dedupeMs } = this.#call
    const isHere = (holder: string): boolean => holders.has(holder)
    const rules = { clock, windowMs, leaseMs, attemptNumber, session: own.session, considers, isHere }
    const search = new Search({ joinsAny: dedupeMs !== undefined, ...rules })
    while (!this.#ended) {
      let look: Look = { unsure: [], slots: [] }
      await lists.edit(list, (slots) => {
        const written = slots.find(({ holder }) => holder === own.holder)
        look = written || this.#ended ? { unsure: [], slots } : search.look(slots)
        const { adopted } = look
        this.#joinedRunning = adopted?.abandoned === false
        this.#slot = written ?? (adopted ? this.#heirOf(adopted, list) : own)
        if (written || this.#ended || look.unsure.length > 0) return look.slots
        return adopted || list === this.#list ? [...slots.filter((slot) => slot !== adopted), this.#slot] : slots
      })
      if (look.unsure.length === 0) return
      this.#dropEarly()
      search.remember(look)
      await sleep(clock, look.unsure.every(({ holder }) => isHere(holder)) ? REORDER_MS : POLL_MS)
      await this.catchUp()
    }
  }

  #heirOf(adopted: StoredSlot, list: string): StoredSlot {
    const { operation, ageMs, caller = this.#own.caller, fingerprint = list } = adopted
    const orphaned = adopted.orphaned || (!adopted.abandoned && adopted.silentMs >= this.#context.engine.leaseMs)
    return { ...this.#own, operation, ageMs, caller, fingerprint, orphaned }
  }

  /** An answer is kept only for the window. So an older operation that has no record may have run, and must not run again. */
  async #checkAdopted(): Promise<void> {
    const { keyed, windowMs } = this.#call
    const { operation, ageMs } = this.#slot
    const { records } = this.#context.engine
    let head = await records.read(recordId(operation))
    for (let oldMs = ageMs; !head && this.#joinedRunning && oldMs < CLAIM_MS; oldMs += POLL_MS) {
      await sleep(records.clock, POLL_MS)
      head = await records.read(recordId(operation))
    }
    const record = head && decodeRecord(head.value)
    const forgotten = !head || !record || (record.state === 'completed' && isFree(record, head.ageMs))
    const free = forgotten ? ageMs < windowMs || ageMs >= this.#own.leftMs : record.state === 'released'
    if (free) {
      this.#slot = this.#own
      return this.#put(this.#list)
    }
    this.#mayClaim = !keyed && !forgotten && record.state !== 'completed'
  }

  async #recordOf({ operation }: StoredSlot): Promise<OperationRecord | undefined> {
    const head = await this.#context.engine.records.read(recordId(operation))
    const record = head && decodeRecord(head.value)
    return head && record && !isFree(record, head.ageMs) ? record : undefined
  }

  /** Writes the slot as it is now, in the place of any earlier slot of its operation. */
  #put(list: string): Promise<void> {
    const slot = this.#slot
    const isOther = ({ holder, operation }: StoredSlot): boolean =>
      holder !== slot.holder && operation !== slot.operation
    return this.#context.lists.edit(list, (slots) => (this.#ended ? slots : [...slots.filter(isOther), slot]))
  }

  /** Stores an adopted operation's answer under this request's key, so that a retry with that key is replayed too. */
  async #copyToKey(adopted: Attempt): Promise<Admitted> {
    const { engine } = this.#context
    const claim = await (this.#early ?? engine.begin(this.#call.attempt))
    if (claim.kind !== 'claimed') return claim
    const verdict = await engine.join(adopted)
    if (verdict.kind === 'refused') return claim.release().then(() => verdict)
    const ended = await execute(claim, async () => ({ kind: 'done', answer: verdict.answer }) as const)
    return ended.kind === 'done' ? { kind: 'replay', answer: ended.answer } : ended
  }

  #end(adoptable: boolean, dedupeMs?: number): void {
    if (this.#ended) return
    this.#ended = true
    const { holders } = this.#context
    const { formerList, keyed, windowMs } = this.#call
    const own = this.#own
    const unused = !this.#begun && !keyed
    holders.delete(own.holder)
    for (const list of formerList ? [this.#list, formerList] : [this.#list]) {
      const leftMs = list === formerList ? windowMs : own.leftMs
      const leave = (slot: StoredSlot): StoredSlot | [] => {
        if (slot.holder !== own.holder) return slot
        const keep = adoptable && !(unused && slot.operation === own.operation)
        return keep ? { ...slot, abandoned: true, silentMs: 0, leftMs } : afterDelivery(slot, dedupeMs)
      }
      editSurely(this.#context, list, (slots) => slots.flatMap(leave))
    }
  }
}
