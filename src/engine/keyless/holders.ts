import type { Cancel, Clock } from '../../base/async/clock.js'
import type { SlotLists, StoredSlot } from './lists.js'

const POLL_MS = 200
/** With many calls under way, their lists are read less often, so that they cost under 1,000 reads a second. */
const POLL_MS_PER_HOLDER = 1
/** Node takes three turns of its event loop to report a connection that its peer has closed. TLS may take more. */
const TURNS_TO_NOTICE = 5

interface Holder {
  readonly list: string
  /** How long the slot is kept after each renewal. */
  readonly keepMs: number
}

/**
 * The requests whose clients are connected to this process. It renews their slots, and tells other instances that ask
 * that those clients are still there. A paused or dead process does neither.
 */
export class Holders {
  readonly #lists: SlotLists
  readonly #clock: Clock
  readonly #leaseMs: number
  readonly #holders = new Map<string, Holder>()
  readonly #polling = new Set<string>()
  #stopTimer: Cancel | undefined
  #polledAt = 0

  constructor(lists: SlotLists, clock: Clock, leaseMs: number) {
    this.#lists = lists
    this.#clock = clock
    this.#leaseMs = leaseMs
  }

  has(id: string): boolean {
    return this.#holders.has(id)
  }

  add(id: string, holder: Holder): void {
    this.#holders.set(id, holder)
    this.#stopTimer ??= this.#clock.every(Math.min(POLL_MS, this.#leaseMs / 6), () => this.#tick())
  }

  delete(id: string): void {
    this.#holders.delete(id)
  }

  /** Resolves when the process has heard of every client that had left by now, as some may have while it was paused. */
  async catchUp(): Promise<void> {
    for (let turn = 0; turn < TURNS_TO_NOTICE; turn++) await new Promise<void>((resolve) => this.#clock.soon(resolve))
  }

  #tick(): void {
    const now = this.#clock.monotonic()
    if (this.#holders.size === 0) {
      this.#stopTimer?.()
      this.#stopTimer = undefined
    }
    if (now - this.#polledAt < Math.min(this.#holders.size * POLL_MS_PER_HOLDER, this.#leaseMs / 6)) return
    this.#polledAt = now
    for (const { list } of this.#holders.values()) {
      if (this.#polling.has(list)) continue
      this.#polling.add(list)
      // After a failure the next tick tries again.
      this.#confirm(list)
        .catch(() => {})
        .finally(() => this.#polling.delete(list))
    }
  }

  async #confirm(list: string): Promise<void> {
    const isDue = (slot: StoredSlot): boolean =>
      this.has(slot.holder) && (slot.asked > slot.confirmed || slot.silentMs >= this.#leaseMs / 3)
    const due = new Map((await this.#lists.read(list)).filter(isDue).map(({ holder, asked }) => [holder, asked]))
    if (due.size === 0) return
    // A client that left before the question was asked must be noticed before it is answered.
    await this.catchUp()
    await this.#lists.edit(list, (slots) =>
      slots.map((slot) => {
        const [confirmed, holder] = [due.get(slot.holder), this.#holders.get(slot.holder)]
        return holder && confirmed !== undefined ? { ...slot, confirmed, silentMs: 0, leftMs: holder.keepMs } : slot
      }),
    )
  }
}
