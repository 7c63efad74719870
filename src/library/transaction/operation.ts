import type { Verdict } from '../../engine/answer.js'
import { doubtReasonOf } from '../../engine/doubt.js'
import type { AdmissionContext } from '../../engine/duplicates/admission.js'
import { stillRunning } from '../../engine/duplicates/refusals.js'
import { identityOf } from '../../engine/owner/claim.js'
import { changeTo } from '../../engine/record/change.js'
import { recordId } from '../../engine/record/identity.js'
import { type Attempt, type ClaimIdentity, running } from '../../engine/record/record.js'
import { ConfigError, OncewardError } from '../../errors.js'
import type { SwapSettings } from '../../store/postgres/settings.js'
import { completing, Encounter } from '../leaseless.js'
import { answerOf, type Outcome } from '../outcome.js'
import { type Scope, sqlStateIn } from './scopes.js'
import { headIn, Statements } from './statements.js'
import type { Transaction } from './types.js'

const SERIALIZATION_FAILURE = '40001'
const DEADLOCK = '40P01'
const NOT_PERMITTED = '42501'

interface Claimed {
  readonly kind: 'claimed'
  readonly identity: ClaimIdentity
  /** Added to the monotonic clock, it gives the server's time. */
  readonly clockOffsetMs: number
}

export type TransactionWork = (transaction: Transaction<never>) => unknown

/**
 * One call of `once.transaction`. Its record is written in the app's transaction, so there is no lease, journal or
 * doubt: the key and the app's rows commit together or not at all.
 */
export class TransactionalOperation {
  readonly #context: AdmissionContext
  readonly #attempt: Attempt
  readonly #scope: Scope
  readonly #sql: Statements
  readonly #encounter: Encounter

  constructor(context: AdmissionContext, settings: SwapSettings, attempt: Attempt, scope: Scope) {
    this.#context = context
    this.#attempt = attempt
    this.#scope = scope
    this.#sql = new Statements(settings, recordId(attempt.hash))
    this.#encounter = new Encounter(context, attempt)
  }

  /** Runs `work` if the attempt claims its key, and otherwise gives the first outcome. What `work` throws is thrown. */
  async run(work: TransactionWork): Promise<Outcome> {
    const { observe } = this.#context
    const attempt = this.#attempt
    const admitted = await this.#admit().catch(async (error: unknown) => {
      await this.#undo()
      throw explain(error, this.#encounter)
    })
    if (admitted.kind !== 'claimed') return this.#encounter.conclude(admitted)
    const claimMs = this.#encounter.elapsedMs
    observe({ kind: 'claimed', attempt, claimMs })
    try {
      const value = await work({ client: this.#scope.client as never, hash: attempt.hash })
      return await this.#complete(admitted, value, claimMs).catch((error: unknown) =>
        Promise.reject(explain(error, this.#encounter)),
      )
    } catch (error) {
      await this.#undo()
      observe({ kind: 'released', attempt })
      throw error
    }
  }

  async #admit(): Promise<Claimed | Verdict> {
    const encounter = this.#encounter
    let inTheWay: { stamp: string; fenced: boolean } | undefined
    for (;;) {
      try {
        const claimed = await this.#claim(inTheWay)
        if (claimed) return claimed
        const row = await this.#scope.undo(this.#sql.read)
        const head = row && headIn(row)
        if (head) {
          const met = head.expired ? ({ kind: 'claim', fenced: false } as const) : await encounter.meet(head)
          if (!met) continue
          if (met.kind !== 'claim') return met
          const isNew = inTheWay?.stamp !== head.stamp
          inTheWay = { stamp: head.stamp, fenced: met.fenced }
          if (isNew) continue
        }
        const { leftMs } = encounter
        if (leftMs <= 0) return stillRunning(this.#attempt)
        await this.#scope.wait(this.#sql.wait, leftMs)
      } catch (error) {
        const state = sqlStateIn(error)
        if (state !== SERIALIZATION_FAILURE && state !== DEADLOCK) throw error
        await this.#scope.undo()
        if (!this.#scope.seesNewCommits) return this.#pastSnapshot(error)
      }
    }
  }

  /** `undefined` when the key has a record, or another transaction holds it. The scope is then still open. */
  async #claim(inTheWay: { stamp: string; fenced: boolean } | undefined): Promise<Claimed | Verdict | undefined> {
    const { budget, clock, holdMs, leaseMs } = this.#context
    const { hash, tenant } = this.#attempt
    const identity = identityOf(this.#context, this.#attempt, inTheWay?.fenced ?? false)
    // Others see this record only if the app commits halfway, and it then lapses into a doubt, as it should.
    const change = changeTo(hash, undefined, running(identity, leaseMs), {})
    const claim = this.#sql.claim(
      { ...change, ttlMs: Math.ceil(identity.ttlMs + identity.graceMs + holdMs) },
      clock.now(),
    )
    const row = await this.#scope.begin(inTheWay ? [this.#sql.remove(inTheWay.stamp), claim] : [claim])
    if (!row) return undefined
    const clockOffsetMs = 1000 * Number(row.seconds) - clock.monotonic()
    const refusal = budget && (await budget.spend(tenant))
    if (!refusal) return { kind: 'claimed', identity, clockOffsetMs }
    await this.#scope.undo()
    return refusal
  }

  /** The caller's transaction can never see the record that was committed after it began, so the store is asked. */
  async #pastSnapshot(cause: unknown): Promise<Verdict> {
    const head = await this.#context.records.read(recordId(this.#attempt.hash))
    const met = head && (await this.#encounter.meet(head))
    if (met && met.kind !== 'claim') return met
    const detail = 'Another transaction is in the way of this one. Roll back, and retry with the same key.'
    return stillRunning(this.#attempt, { detail, cause })
  }

  async #complete({ identity, clockOffsetMs }: Claimed, value: unknown, claimMs: number): Promise<Outcome> {
    const context = this.#context
    const attempt = this.#attempt
    const answer = answerOf({ threw: false, value })
    const why = answer.body.length > context.maxAnswerBytes ? 'it is larger than maxAnswer' : answer.unstorable
    if (why) throw new ConfigError(`The function's value cannot be stored: ${why}. Its work was rolled back.`)
    const { change, storedBytes } = await completing(context, attempt.hash, undefined, identity, answer)
    const nowMs = Math.floor(context.clock.monotonic() + clockOffsetMs)
    await this.#scope.keep(this.#sql.complete(change, nowMs))
    context.observe({
      kind: 'completed',
      attempt,
      status: 200,
      runMs: this.#encounter.elapsedMs - claimMs,
      storedBytes,
    })
    return { threw: false, value: answer.value }
  }

  /** If this fails, the connection is broken or its transaction can no longer commit. */
  async #undo(): Promise<void> {
    await this.#scope.undo().catch(() => {})
  }
}

/** What to throw for a statement of Onceward's that failed. The server's word on the app's own work stays as it is. */
export function explain(cause: unknown, encounter: Encounter): unknown {
  const state = sqlStateIn(cause)
  if (state === NOT_PERMITTED) {
    const grants = 'USAGE on the schema onceward, and SELECT, INSERT, UPDATE and DELETE on its tables'
    return new ConfigError(`The user of this connection may not write Onceward's keys. Grant it ${grants}.`, { cause })
  }
  if (cause instanceof ConfigError || (state && !doubtReasonOf(cause) && !/^(08|53|57P)/.test(state))) return cause
  return new OncewardError(encounter.refusalFor(cause))
}
