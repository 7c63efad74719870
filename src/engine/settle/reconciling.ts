import { within } from '../../base/async/deadline.js'
import { RETRY_AFTER_MS, type Refusal, refuse } from '../../errors.js'
import type { Head } from '../../store/contract.js'
import type { EngineContext, Reconciled } from '../context.js'
import { decodeRecord } from '../record/codec.js'
import { doubtIn } from '../record/decide.js'
import { recordId } from '../record/identity.js'
import type { Attempt, ClaimIdentity, InDoubt, OperationRecord, Reconciler } from '../record/record.js'
import { answerName } from '../streams/segments.js'
import { rewrite } from './lapse.js'
import { resolved } from './resolution.js'

export type ReconcilerOf = (route: string) => Reconciler | undefined

export const ASK_TIMEOUT_MS = 10_000
/** Questions that one process has open at once. */
const MAX_ASKING = 64
/** The wait after an answer that settles nothing. It doubles each time. */
const BACKOFF_MS = { first: 1000, most: 3_600_000 }
/** How long a duplicate waits for a verdict. */
const DUPLICATE_WAIT_MS = 3000
/** However many duplicates come, an operation is asked about once in this time. */
const ASK_GAP_MS = 500
const ROOM_POLL_MS = 20
const MAX_REMEMBERED = 10_000

/** The refusal for a doubt that a reconciler is looking into. A retry may well get the answer. */
export function refuseForNow(operation: string, cause?: unknown): Refusal {
  const detail = 'The operation may have run, and the app has not yet said whether it did. Retry with the same key.'
  return refuse('outcome_unknown', { operation, detail, cause, retryAfterMs: RETRY_AFTER_MS })
}

interface Heard {
  readonly verdict: Reconciled
  readonly record: OperationRecord
  readonly cause?: unknown
}

/** Asks reconcilers about operations in doubt. A question is first written on the record, so the fleet asks it once. */
export class Reconciling {
  readonly #context: EngineContext
  readonly #reconcilerOf: ReconcilerOf | undefined
  readonly #deployment: string
  /** Reconcilers that were passed with single calls, by hash. Each may know only its own call, so no other uses it. */
  readonly #remembered = new Map<string, Reconciler>()
  readonly #asking = new Set<Promise<unknown>>()

  constructor(context: EngineContext, reconcilerOf: ReconcilerOf | undefined, deployment: string) {
    this.#deployment = deployment
    this.#context = context
    this.#reconcilerOf = reconcilerOf
  }

  reconcilerFor(
    hash: string,
    { route, deployment }: Pick<ClaimIdentity, 'route' | 'deployment'>,
  ): Reconciler | undefined {
    // This app has never heard of another app's operation, and would say that it did not run.
    if (deployment && this.#deployment && deployment !== this.#deployment) return undefined
    return this.#remembered.get(hash) ?? this.#reconcilerOf?.(route)
  }

  /** Keeps an attempt's own reconciler for the background, past the end of its call. */
  remember({ hash, reconciler }: Attempt): void {
    if (!reconciler) return
    this.#remembered.set(hash, reconciler)
    if (this.#remembered.size > MAX_REMEMBERED) this.#remembered.delete(this.#remembered.keys().next().value as string)
  }

  /** Asks once fewer than half of `MAX_ASKING` are open. The other half is for duplicates, whose clients are waiting. */
  async askInTurn(attempt: Attempt, reconciler: Reconciler, head: Head, record: InDoubt): Promise<void> {
    while (this.#asking.size >= MAX_ASKING / 2) await Promise.race(this.#asking)
    if (!this.#context.watcher.closed) this.#start(attempt, reconciler, head, record)
  }

  /** Resolves when no question is open. */
  async idle(): Promise<void> {
    await Promise.all(this.#asking)
  }

  /** For a duplicate: asks at once, or waits for the question that is open. Resolves to the head after one answer, or a short wait. */
  async forDuplicate(
    attempt: Attempt,
    reconciler: Reconciler,
    first: Head,
    { identity }: InDoubt,
  ): Promise<Head | undefined> {
    const { clock, watcher } = this.#context
    const until = clock.monotonic() + DUPLICATE_WAIT_MS
    let head: Head | undefined = first
    let asked = false
    while (head && clock.monotonic() < until) {
      const record = decodeRecord(head.value)
      if (record.state !== 'in-doubt' || record.identity.owner !== identity.owner || (asked && !record.asking)) break
      const open = record.asking && head.ageMs < record.askInMs
      const ready = !open && (record.asks === 0 || head.ageMs >= ASK_GAP_MS) && this.#asking.size < MAX_ASKING
      if (ready && !asked) this.#start(attempt, reconciler, head, record)
      asked ||= open || ready
      head = await watcher.next(recordId(attempt.hash), head.stamp, asked ? until - clock.monotonic() : ROOM_POLL_MS)
    }
    return head
  }

  #start(attempt: Attempt, reconciler: Reconciler, head: Head, record: InDoubt): void {
    // A store that fails leaves the record in doubt, and the rescuer comes back to it.
    const asking = this.#ask(attempt, reconciler, head, doubtIn(record, head.ageMs) as InDoubt)
      .catch(() => {})
      .finally(() => this.#asking.delete(asking))
    this.#asking.add(asking)
  }

  async #ask(attempt: Attempt, reconciler: Reconciler, head: Head, doubt: InDoubt): Promise<void> {
    const context = this.#context
    const { hash } = attempt
    const question = { ...doubt, asks: doubt.asks + 1, asking: true, askInMs: ASK_TIMEOUT_MS + BACKOFF_MS.first }
    const taken = await rewrite(context, hash, head, question)
    if (!taken.applied || !taken.head) return

    const { verdict, record, cause } = await this.#hear(hash, reconciler, question)
    const settles = record.state !== 'in-doubt'
    const extras = settles ? { clear: true, label: `reconciled-${verdict}`, holdMs: context.holdMs } : {}
    // The verdict is about this attempt as it was when asked. If anybody has written since, it is dropped.
    if (!(await rewrite(context, hash, taken.head, record, extras)).applied) return
    context.observe({ kind: 'reconciled', attempt, verdict, cause })
    if (!settles) return
    this.#remembered.delete(hash)
    await context.segments.remove(answerName(hash, doubt.identity.owner))
  }

  async #hear(hash: string, reconciler: Reconciler, doubt: InDoubt): Promise<Heard> {
    const { clock } = this.#context
    const askedAt = clock.monotonic()
    // Taken before the question, and by two clocks, so that neither a slow answer nor one clock's jump makes it older.
    const tooEarlyByMs = reconciler.afterMs - Math.min(doubt.elapsedMs, clock.now() - doubt.identity.startedAt)
    const again = (withinMs: number = BACKOFF_MS.most): InDoubt => ({
      ...(doubtIn(doubt, clock.monotonic() - askedAt) as InDoubt),
      asking: false,
      askInMs: Math.ceil(Math.min(withinMs, BACKOFF_MS.most, BACKOFF_MS.first * 2 ** (doubt.asks - 1))),
    })
    try {
      const answer = await within(clock, ASK_TIMEOUT_MS, (signal) => reconciler.ask(hash, doubt, signal))
      if (answer.outcome === 'unknown') return { verdict: 'unknown', record: again() }
      if (answer.outcome === 'not-run' && !answer.final && tooEarlyByMs > 0)
        return { verdict: 'too-early', record: again(tooEarlyByMs) }
      return { verdict: answer.outcome, record: resolved(doubt.identity, answer, clock.now()) }
    } catch (cause) {
      return { verdict: 'failed', record: again(), cause }
    }
  }
}
