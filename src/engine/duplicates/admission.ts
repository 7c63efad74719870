import { sleep } from '../../base/async/clock.js'
import { type Refusal, refuse } from '../../errors.js'
import type { Head } from '../../store/contract.js'
import { LOCKED_POLL_MS, RecordLocked } from '../../store/locked.js'
import type { Answer, Verdict } from '../answer.js'
import type { Archive, Budget } from '../context.js'
import { Claim, type ClaimContext, identityOf } from '../owner/claim.js'
import { writeFenced } from '../owner/fence.js'
import { Lease } from '../owner/lease.js'
import type { Leases } from '../owner/leases.js'
import { changeTo } from '../record/change.js'
import { decodeRecord } from '../record/codec.js'
import { decide, isLapsed } from '../record/decide.js'
import { recordId } from '../record/identity.js'
import {
  type Attempt,
  type ClaimIdentity,
  type Completed,
  type InDoubt,
  type Released,
  running,
} from '../record/record.js'
import { refuseForNow } from '../settle/reconciling.js'
import { followLive } from '../streams/follow.js'
import { endsCircle, mergeAliases } from './aliases.js'
import type { ReplayCache } from './cache.js'
import { refusalFor, stillRunning } from './refusals.js'
import { openAnswer } from './replay.js'
import { DuplicateWaiter } from './waiter.js'

export type Admitted = Claim | Verdict

export interface AdmissionContext extends ClaimContext {
  readonly cache: ReplayCache
  readonly leases: Leases
  readonly budget: Budget | undefined
  readonly archive: Archive | undefined
}

const NONE: readonly string[] = []

/** Takes one attempt to its claim, its replay or its refusal, by acting on what `decide` says. */
export class Admission {
  /** When the store, or the cache, first said something of the key. */
  heardAt: number | undefined
  /** Its hash changes when the operation turns out to be under another one. */
  attempt: Attempt
  readonly #context: AdmissionContext
  readonly #mayClaim: boolean
  /** Before the first word from the store, the key is taken to be new: a claim is then one round trip. */
  #head: Head | undefined
  #askedAt: number
  #waiter: DuplicateWaiter | undefined
  #reconciled = false
  #visited: readonly string[] = NONE

  constructor(context: AdmissionContext, attempt: Attempt, mayClaim: boolean) {
    this.#context = context
    this.attempt = attempt
    this.#mayClaim = mayClaim
    this.#askedAt = context.clock.monotonic()
  }

  async run(): Promise<Admitted> {
    const { pendingWrites, archive, budget, cache, clock, deployment, records } = this.#context
    const deadline = this.#askedAt + this.attempt.policy.waitMs
    let ran = false
    try {
      if (this.attempt.aliases) this.#turnTo(await mergeAliases(records, archive, this.attempt))
      const mustRead = !this.#mayClaim || budget?.exhausted(this.attempt.tenant) === true
      if (mustRead || pendingWrites.has(this.attempt.hash)) await this.#read()
      for (let now = this.#askedAt; ; now = clock.monotonic()) {
        const { attempt } = this
        const { hash } = attempt
        const head = this.#head
        const cached = cache.get(hash, now)
        const record = cached?.record ?? (head && decodeRecord(head.value))
        const decision = decide(record, cached ? 0 : (head?.ageMs ?? 0), attempt, deployment)
        if (decision.kind === 'refused') return { ...decision, operation: hash }
        if (decision.kind === 'replay') {
          ran = true
          const answer = cached?.answer ?? this.#open(decision.record)
          return { kind: 'replay', answer: answer instanceof Promise ? await answer : answer }
        }

        this.#askedAt = now
        if (decision.kind === 'doubt' && head) {
          ran = true
          if (await this.#reconcile(head, decision.record)) continue
          if (attempt.policy.onInDoubt === 'refuse') return this.#inDoubt()
        }
        if (decision.kind === 'follow' && !endsCircle(hash, decision.hash, this.#visited)) {
          this.#visited = [...this.#visited, hash]
          this.#turnTo(decision.hash)
          await this.#read()
        } else if (decision.kind !== 'wait') {
          if (this.#waiter && attempt.gone?.()) return stillRunning(this.attempt)
          if (!this.#mayClaim) return refuse('outcome_unknown', { operation: hash })
          if (record?.state === 'completed') await archive?.keep(hash, record)
          const claimed = await this.#claim(decision.kind === 'doubt' || decision.fenced, deadline)
          if (claimed) return claimed
        } else if (head) {
          const { progress } = decision.record
          // Once the lease has lapsed, the wait is short and ends in a verdict, so it is seen through even by a
          // duplicate that has no time left. Otherwise impatient retries would be told "in progress" for ever.
          const lapsed = isLapsed(decision.record, head.ageMs)
          if (!lapsed && this.#waiter && attempt.gone?.()) return stillRunning(this.attempt)
          if (!lapsed && progress) return { kind: 'replay', answer: followLive(this.#context, attempt, head, progress) }
          if (!lapsed && now >= deadline) return stillRunning(this.attempt)
          ran = true
          attempt.waiting?.()
          this.#waiter ??= new DuplicateWaiter(this.#context, attempt)
          this.#head = await this.#waiter.next(head, decision.record, lapsed ? undefined : deadline - now)
          this.#askedAt = clock.monotonic()
        }
      }
    } catch (cause) {
      return refusalFor(this.#context, this.attempt, cause, ran || pendingWrites.knowsRan(this.attempt.hash))
    }
  }

  /** Has a reconciler look at a doubt, once. Resolves to whether it did, and the head is then the one after it. */
  async #reconcile(head: Head, record: InDoubt): Promise<boolean> {
    const { clock, reconciling } = this.#context
    const { attempt } = this
    const reconciler = attempt.reconciler ?? reconciling.reconcilerFor(attempt.hash, record.identity)
    if (!reconciler || this.#reconciled) return false
    this.#reconciled = true
    attempt.waiting?.()
    reconciling.remember(attempt)
    this.#head = await reconciling.forDuplicate(attempt, reconciler, head, record)
    this.#askedAt = clock.monotonic()
    return true
  }

  #inDoubt(): Refusal {
    const operation = this.attempt.hash
    return this.#reconciled ? refuseForNow(operation) : refuse('outcome_unknown', { operation })
  }

  #turnTo(hash: string): void {
    if (hash === this.attempt.hash) return
    this.attempt = { ...this.attempt, hash }
    this.#waiter = undefined
  }

  /** This process's own pending writes go first, so that a retry does not overtake them. */
  async #read(): Promise<void> {
    const { pendingWrites, records } = this.#context
    const { hash } = this.attempt
    if (pendingWrites.has(hash)) await pendingWrites.settle(hash)
    this.#heard(await records.read(recordId(hash)))
  }

  #heard(head: Head | undefined): void {
    this.#head = head
    this.heardAt ??= performance.now()
  }

  #open(record: Completed): Answer | Promise<Answer> {
    const { cache, segments } = this.#context
    const answer = openAnswer(segments, this.attempt.hash, record)
    cache.offer(this.attempt.hash, record, answer, this.#head?.ageMs ?? 0, this.#askedAt)
    return answer
  }

  /** `undefined` when the record was not as expected. The head is then the one that was found. */
  async #claim(fenced: boolean, deadline: number): Promise<Claim | Refusal | undefined> {
    const context = this.#context
    const { budget, leaseMs, leases, records } = context
    const { hash, tenant } = this.attempt
    // The budget is spent before the claim only if the store has said that the key is new. Otherwise it may be a replay.
    const paysFirst = budget !== undefined && this.heardAt !== undefined
    const refusal = paysFirst ? await budget.spend(tenant) : undefined
    if (refusal) return refusal
    const identity = identityOf(context, this.attempt, fenced)
    const change = changeTo(hash, this.#head?.stamp, running(identity, leaseMs), {
      label: 'claimed',
      clear: this.#head !== undefined,
    })
    try {
      const result = await records.swap(change)
      this.#heard(result.kind === 'conflict' ? result.head : undefined)
      if (result.kind === 'conflict') {
        if (paysFirst) budget.refund(tenant)
        return undefined
      }
    } catch (error) {
      if (error instanceof RecordLocked) {
        if (paysFirst) budget.refund(tenant)
        if (context.clock.monotonic() >= deadline || this.attempt.gone?.()) return stillRunning(this.attempt)
        await sleep(context.clock, LOCKED_POLL_MS)
        return undefined
      }
      // The claim may have been written, or may yet be. Nothing was run, so it must not end in doubt.
      context.pendingWrites.add(hash, () => this.#free(identity, change.stamp))
      throw error
    }
    const overdrawn = budget && !paysFirst ? await budget.spend(tenant) : undefined
    if (!overdrawn)
      return new Claim(context, this.attempt, new Lease(context, leases, hash, identity, change.stamp, this.#askedAt))
    await this.#free(identity, change.stamp).catch(() =>
      context.pendingWrites.add(hash, () => this.#free(identity, change.stamp)),
    )
    return overdrawn
  }

  #free(identity: ClaimIdentity, stamp: string): Promise<unknown> {
    const released = (current: ClaimIdentity): Released => ({ state: 'released', identity: current })
    return writeFenced(this.#context, { hash: this.attempt.hash, identity, stamp }, released, { label: 'released' })
  }
}
