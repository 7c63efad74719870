import type { Cancel } from '../../base/async/clock.js'
import type { Head } from '../../store/contract.js'
import type { Records } from '../../store/records.js'
import type { RecordChange } from '../record/change.js'

const POLL_MS = 10
/** With many records watched, polling slows so that it stays under 10,000 reads a second. */
const POLL_MS_PER_RECORD = 0.1

interface Waiter {
  readonly stamp: string
  readonly until: number
  readonly resolve: (head: Head | undefined) => void
  readonly reject: (error: unknown) => void
}

/** Tells waiting duplicates when a record changes: one timer and one read per record, however many wait. */
export class Watcher {
  readonly #records: Records
  readonly #waiters = new Map<string, Set<Waiter>>()
  readonly #reading = new Set<string>()
  #cancel: Cancel | undefined
  closed = false

  constructor(records: Records) {
    this.#records = records
  }

  /** The head once its stamp differs, or as it is after `timeoutMs`. Rejects if it cannot be read by then. */
  next(id: string, stamp: string, timeoutMs: number): Promise<Head | undefined> {
    return new Promise((resolve, reject) => {
      if (this.closed) return reject(new Error('the engine is closed'))
      const waiters = this.#waiters.get(id) ?? new Set()
      this.#waiters.set(id, waiters.add({ stamp, until: this.#records.clock.monotonic() + timeoutMs, resolve, reject }))
      this.#schedule()
    })
  }

  /** A write of this process reaches its waiters without a poll. */
  publish({ id, stamp, value }: RecordChange): void {
    const waiters = this.#waiters.size > 0 ? this.#waiters.get(id) : undefined
    if (!waiters) return
    this.#waiters.delete(id)
    const head = { stamp, value, ageMs: 0 }
    for (const waiter of waiters) waiter.resolve(head)
  }

  close(): void {
    this.closed = true
    this.#cancel?.()
    for (const waiters of this.#waiters.values())
      for (const { reject } of waiters) reject(new Error('the engine is closed'))
    this.#waiters.clear()
  }

  #schedule(): void {
    if (this.#cancel || this.#waiters.size === 0) return
    this.#cancel = this.#records.clock.after(Math.max(POLL_MS, this.#waiters.size * POLL_MS_PER_RECORD), () => {
      this.#cancel = undefined
      for (const [id, waiters] of this.#waiters) if (!this.#reading.has(id)) void this.#poll(id, waiters)
      this.#schedule()
    })
  }

  async #poll(id: string, waiters: Set<Waiter>): Promise<void> {
    // Those who come during the read may know a newer head than it returns.
    const asked = [...waiters]
    const { clock } = this.#records
    this.#reading.add(id)
    try {
      const head = await this.#records.read(id)
      for (const waiter of asked) {
        if ((head?.stamp !== waiter.stamp || clock.monotonic() >= waiter.until) && waiters.delete(waiter))
          waiter.resolve(head)
      }
    } catch (error) {
      for (const waiter of asked) if (clock.monotonic() >= waiter.until && waiters.delete(waiter)) waiter.reject(error)
    }
    this.#reading.delete(id)
    if (waiters.size === 0 && this.#waiters.get(id) === waiters) this.#waiters.delete(id)
  }
}
