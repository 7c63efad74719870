import { SingleFlight } from '../base/async/background.js'
import type { Records } from '../store/records.js'
import { newStamp } from '../store/stamp.js'
import { type Deposit, decodeLedger, type Lot, ledgerEdit, ledgerId, mergeLots, roomAt, withDeposit } from './ledger.js'

/** This process's view of one ledger: what the store last said, and what has been stored here since. */
export class Account {
  /** When the use falls under the quota. It is in the past while there is room. */
  roomAt = 0
  /** Whether the store has been heard at all. Until then, `roomAt` means nothing. */
  known = false
  /** These two are by the monotonic clock. */
  activeAt = 0
  syncedAt = Number.NEGATIVE_INFINITY
  readonly #records: Records
  readonly #tenant: string
  readonly #quotaBytes: number
  #stored: readonly Lot[] = []
  /** Sent again unchanged until the store confirms it. */
  #sending: Deposit | undefined
  readonly #unsent = new Map<number, number>()
  /** Never less than the use, so that the lots are gone through only near the quota. */
  #mostBytes = 0
  readonly #syncing = new SingleFlight()

  constructor(records: Records, tenant: string, quotaBytes: number = Number.POSITIVE_INFINITY) {
    this.#records = records
    this.#tenant = tenant
    this.#quotaBytes = quotaBytes
  }

  get owes(): boolean {
    return this.#sending !== undefined || this.#unsent.size > 0
  }

  add(expiresAt: number, bytes: number): void {
    this.#unsent.set(expiresAt, (this.#unsent.get(expiresAt) ?? 0) + bytes)
    this.#mostBytes += bytes
    if (this.#mostBytes >= this.#quotaBytes) this.#weigh()
  }

  /** Tells the store what was stored here, and learns what was stored elsewhere. */
  sync(): Promise<void> {
    return this.#syncing.run(() => this.#exchange())
  }

  async #exchange(): Promise<void> {
    if (!this.#sending && this.#unsent.size > 0) {
      this.#sending = { id: newStamp(), lots: [...this.#unsent] }
      this.#unsent.clear()
    }
    const deposit = this.#sending
    let lots: readonly Lot[] = []
    await this.#records.update(ledgerId(this.#tenant), (head) => {
      const now = this.#records.clock.now()
      const before = head ? decodeLedger(head) : { tenant: this.#tenant, lots: [], deposits: [] }
      const after = deposit ? withDeposit(before, deposit, now) : before
      lots = after.lots
      return after === before ? undefined : ledgerEdit(after, now)
    })
    this.#stored = lots
    this.#sending = undefined
    this.known = true
    this.#weigh()
  }

  #weigh(): void {
    const all = [...this.#stored, ...(this.#sending?.lots ?? []), ...this.#unsent]
    const lots = mergeLots(all, this.#records.clock.now())
    this.#mostBytes = lots.reduce((sum, [, bytes]) => sum + bytes, 0)
    this.roomAt = roomAt(lots, this.#quotaBytes)
  }
}
