import { FormatError, RETRY_AFTER_MS, type Refusal, refuse } from '../../errors.js'
import { MAX_PARTS_PER_CALL } from '../../store/contract.js'
import { newStamp } from '../../store/stamp.js'
import type { InboxContext } from '../context.js'
import { deadOf, newSession, pendingOf, sessionId } from '../sessions/session.js'
import { contended, MAX_RACES, type VersionedSession } from '../sessions/sessions.js'
import { enqueue } from '../sessions/transitions.js'
import type { CheckedEvent } from './event.js'

/** Each event is two parts: itself and its mark. */
const MAX_EVENTS_PER_WRITE = MAX_PARTS_PER_CALL / 2
/** A write is closed on reaching this. With one more event it still fits a change. */
const FULL_WRITE_BYTES = 768 * 1024
const MAX_WAITING_BYTES = 256 * 1024 * 1024
const ENTRY_OVERHEAD_BYTES = 1024

export type Ingested = { readonly kind: 'enqueued' | 'duplicate' } | Refusal

const ENQUEUED: Ingested = { kind: 'enqueued' }
const DUPLICATE: Ingested = { kind: 'duplicate' }

interface WaitingEvent {
  readonly arrival: CheckedEvent
  readonly resolve: (result: Ingested) => void
  /** Deliveries of the same event in the same write. They share this one's fate. */
  copies?: WaitingEvent[]
}

/** Stores an event, its deduplication mark and the session's due time in one write. Events that reach one session together share a write. */
export class Intake {
  readonly #context: InboxContext
  readonly #wake: (id: string) => void
  readonly #queues = new Map<string, WaitingEvent[]>()
  #waitingBytes = 0

  constructor(context: InboxContext, wake: (id: string) => void) {
    this.#context = context
    this.#wake = wake
  }

  get busy(): boolean {
    return this.#queues.size > 0
  }

  add(arrival: CheckedEvent): Promise<Ingested> {
    if (this.#waitingBytes > MAX_WAITING_BYTES) return Promise.resolve(refuse('overloaded'))
    this.#waitingBytes += arrival.part.length + ENTRY_OVERHEAD_BYTES
    return new Promise((resolve) => {
      const id = sessionId(arrival)
      const queue = this.#queues.get(id)
      if (queue) queue.push({ arrival, resolve })
      else void this.#drain(id, [{ arrival, resolve }])
    })
  }

  async #drain(id: string, queue: WaitingEvent[]): Promise<void> {
    this.#queues.set(id, queue)
    while (queue.length > 0) await this.#context.sessions.exclusively(id, () => this.#flush(id, queue))
    this.#queues.delete(id)
  }

  async #flush(id: string, queue: WaitingEvent[]): Promise<void> {
    const batch = takeBatch(queue)
    try {
      // One more try tells a write whose reply was lost from one that failed.
      await this.#write(id, batch, false).catch(() => this.#write(id, batch, true))
    } catch (cause) {
      const detail = cause instanceof FormatError ? cause.message : 'The event may not be queued. Send it again.'
      const refusal = refuse('store_unavailable', { detail, retryAfterMs: RETRY_AFTER_MS, cause })
      // The events behind these are refused too. Otherwise they would be queued out of order.
      for (const entry of [...batch.values(), ...queue.splice(0)]) this.#answer(entry, refusal)
    }
  }

  /** Answers the entries and removes them from `batch`. `mayHaveApplied`: an earlier write of them may be there. */
  async #write(id: string, batch: Map<string, WaitingEvent>, mayHaveApplied: boolean): Promise<void> {
    const { sessions, settings } = this.#context
    let known = sessions.cached(id)
    let mustRead = mayHaveApplied
    let uncertain = mayHaveApplied
    for (let races = 0; races < MAX_RACES; races++) {
      if (mustRead || batch.size > this.#room(known)) known = await this.#answerDuplicatesAndOverflow(id, batch)
      const arrivals = Array.from(batch.values(), (entry) => entry.arrival)
      const [first] = arrivals
      if (!first) return
      let session = known?.session ?? newSession(first, newStamp(), settings.sessionTtlMs)
      if (session.ttlMs !== settings.sessionTtlMs) session = { ...session, ttlMs: settings.sessionTtlMs }
      const marks = arrivals.map(({ mark, receipt }) => ({ name: mark, value: Buffer.from(receipt), ifAbsent: true }))
      const parts = arrivals.map((arrival) => arrival.part)
      const result = await sessions.write(id, known?.stamp, enqueue(session, parts, marks))
      mustRead = result.kind === 'occupied' && uncertain
      if (result.kind === 'applied') {
        for (const { mark } of arrivals) this.#settle(batch, mark, ENQUEUED)
        return this.#wake(id)
      }
      if (result.kind === 'conflict') {
        // The write may have applied before the conflict, unless the session has another generation.
        uncertain ||= result.known?.session.generation === session.generation
        known = result.known
      } else if (!uncertain) for (const mark of result.names) this.#settle(batch, mark, DUPLICATE)
    }
    throw contended()
  }

  /** Answers the entries that are marked already, then those for which there is no room. */
  async #answerDuplicatesAndOverflow(
    id: string,
    batch: Map<string, WaitingEvent>,
  ): Promise<VersionedSession | undefined> {
    const arrivals = Array.from(batch.values(), (entry) => entry.arrival)
    const found = await this.#context.sessions.read(id, [...batch.keys()])
    let room = this.#room(found)
    for (const [index, { mark, receipt }] of arrivals.entries()) {
      const writer = found?.parts[index]?.toString()
      if (writer !== undefined) this.#settle(batch, mark, writer === receipt ? ENQUEUED : DUPLICATE)
      else if (room-- <= 0) this.#settle(batch, mark, full(this.#context.settings.maxPending))
      if (writer === receipt) this.#wake(id)
    }
    return found
  }

  #room(known: VersionedSession | undefined): number {
    return this.#context.settings.maxPending - (known ? pendingOf(known.session) + deadOf(known.session) : 0)
  }

  #settle(batch: Map<string, WaitingEvent>, mark: string, result: Ingested): void {
    const entry = batch.get(mark)
    if (entry && batch.delete(mark)) this.#answer(entry, result)
  }

  #answer({ arrival, resolve, copies }: WaitingEvent, result: Ingested): void {
    const { observe } = this.#context
    const { tenant, sessionKey, event, runId } = arrival
    this.#waitingBytes -= arrival.part.length + ENTRY_OVERHEAD_BYTES
    if (result.kind === 'duplicate') observe({ kind: 'deduped', tenant, sessionKey, event, runId })
    if (result.kind === 'enqueued') {
      observe({ kind: 'enqueued', tenant, sessionKey, event, runId })
      observe({ kind: 'heartbeat', tenant, sessionKey })
    }
    resolve(result)
    if (copies) for (const copy of copies) this.#answer(copy, result.kind === 'refused' ? result : DUPLICATE)
  }
}

/** The entries at the front of the queue that fit one write, by mark. */
function takeBatch(queue: WaitingEvent[]): Map<string, WaitingEvent> {
  const batch = new Map<string, WaitingEvent>()
  let taken = 0
  let bytes = 0
  for (const entry of queue) {
    const original = batch.get(entry.arrival.mark)
    if (original) {
      original.copies ??= []
      original.copies.push(entry)
    } else {
      if (batch.size >= MAX_EVENTS_PER_WRITE || bytes >= FULL_WRITE_BYTES) break
      batch.set(entry.arrival.mark, entry)
      bytes += entry.arrival.part.length
    }
    taken++
  }
  queue.splice(0, taken)
  return batch
}

function full(maxPending: number): Refusal {
  const detail = `This session's inbox is full, with ${maxPending} unanswered events. Send the event again later.`
  return refuse('quota_exceeded', { detail, retryAfterMs: RETRY_AFTER_MS })
}
