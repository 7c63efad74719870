import { SingleFlight, WarnOnce } from '../../base/async/background.js'
import type { Cancel } from '../../base/async/clock.js'
import { groupsOf } from '../../base/groups.js'
import { FormatError } from '../../errors.js'
import type { Scanned } from '../../store/contract.js'
import { Format } from '../../store/format.js'
import { newStamp } from '../../store/stamp.js'
import { OPERATION_PREFIX } from '../record/identity.js'
import type { ColdArchive } from './archive.js'

const TURN_ID = 'archive:turn'
const MAX_TICK_MS = 5000
/** A scan that has not renewed its turn for this long is taken to have died with its process. */
const TURN_LEASE_MS = 30_000
const MAX_RETRY_MS = 60_000
const ARCHIVED_AT_ONCE = 16

/** `owner` is set while a scan is under way. The next may begin when the record is `waitMs` old. */
interface Turn {
  readonly owner?: string
  readonly waitMs: number
}

const TURN = new Format<Turn>("The archive's turn", 1)

/** Goes through the store for expired envelopes, on one instance at a time. Two at once would only waste work. */
export class ArchiveScan {
  readonly #archive: ColdArchive
  readonly #everyMs: number
  readonly #warn: (message: string) => void
  readonly #owner = newStamp()
  readonly #cancel: Cancel
  readonly #running = new SingleFlight()
  #hasTurn = false
  #closed = false
  readonly #stuck: WarnOnce

  constructor(archive: ColdArchive, everyMs: number, warn: (message: string) => void) {
    this.#archive = archive
    this.#everyMs = everyMs
    this.#warn = warn
    this.#stuck = new WarnOnce(warn, 'Expired envelopes could not be archived, and stay in the store')
    this.#cancel = archive.records.clock.every(Math.min(MAX_TICK_MS, everyMs), () => this.#tick())
    this.#tick()
  }

  async close(): Promise<void> {
    this.#closed = true
    this.#cancel()
    await this.#running.current
  }

  #tick(): void {
    // A renewal that fails is tried again at the next tick.
    if (this.#hasTurn) this.#renew().catch(() => {})
    void this.#running.run(() => this.#run().catch((error: unknown) => this.#stuck.raise(error)))
  }

  async #run(): Promise<void> {
    const free = (turn: Turn | undefined, ageMs: number): boolean =>
      !turn || ageMs >= (turn.owner ? turn.waitMs : Math.min(turn.waitMs, this.#everyMs))
    this.#hasTurn = await this.#write({ owner: this.#owner, waitMs: TURN_LEASE_MS }, free)
    if (!this.#hasTurn) return
    let waitMs = MAX_RETRY_MS
    try {
      await this.#scan()
      waitMs = this.#closed ? 0 : this.#everyMs
    } finally {
      this.#hasTurn = false
      await this.#write({ waitMs }, (turn) => turn?.owner === this.#owner)
    }
    this.#stuck.withdraw()
  }

  /** One record that cannot be archived does not hold up the rest. A whole batch that fails ends the scan. */
  async #scan(): Promise<void> {
    let failure: PromiseRejectedResult | undefined
    for await (const page of this.#archive.records.store.scan(OPERATION_PREFIX)) {
      for (const heads of groupsOf(page, ARCHIVED_AT_ONCE)) {
        if (this.#closed || !this.#hasTurn) return
        const results = await Promise.allSettled(heads.map((head) => this.#take(head)))
        const failures = results.filter((result) => result.status === 'rejected')
        failure ??= failures[0]
        if (failures.length === ARCHIVED_AT_ONCE) throw failure?.reason
      }
    }
    if (failure) throw failure.reason
  }

  async #take(head: Scanned): Promise<void> {
    try {
      await this.#archive.collect(head.id.slice(OPERATION_PREFIX.length), head)
    } catch (error) {
      // Trying again sooner would not make it readable.
      if (!(error instanceof FormatError)) throw error
      this.#warn(`Operation ${head.id.slice(OPERATION_PREFIX.length)} cannot be archived: ${error.message}`)
    }
  }

  async #renew(): Promise<void> {
    const held = await this.#write({ owner: this.#owner, waitMs: TURN_LEASE_MS }, (turn) => turn?.owner === this.#owner)
    if (!held) this.#hasTurn = false
  }

  #write(next: Turn, allowed: (turn: Turn | undefined, ageMs: number) => boolean): Promise<boolean> {
    return this.#archive.records.update(TURN_ID, (head) =>
      allowed(head && TURN.decode(head.value).fields, head?.ageMs ?? 0)
        ? { value: TURN.encode(next), ttlMs: Math.max(1, next.waitMs) }
        : undefined,
    )
  }
}
