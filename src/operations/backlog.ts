import { SingleFlight } from '../background.js'
import { FormatError, messageOf } from '../errors.js'

/** A write that can be repeated. It resolves when nothing is left to do. */
type Write = () => Promise<unknown>

/** Past these, a write is given up and its operation ends in doubt, which is safe. */
const MAX_WRITES = 50_000
const MAX_HELD_BYTES = 256 * 1024 * 1024
const PARALLEL_WRITES = 64

interface Owed {
  readonly hash: string
  readonly write: Write
  readonly heldBytes: number
  readonly ran: boolean
}

export interface Debt {
  /** Whether the write records that the operation ran, or may have. */
  readonly ran?: boolean | undefined
  readonly heldBytes?: number | undefined
}

/** Writes that the store failed to take, tried again until it does. */
export class Backlog {
  readonly #warn: (message: string) => void
  readonly #byHash = new Map<string, Set<Owed>>()
  readonly #all = new Set<Owed>()
  #heldBytes = 0
  readonly #retrying = new SingleFlight()

  constructor(warn: (message: string) => void) {
    this.#warn = warn
  }

  add(hash: string, write: Write, { ran = false, heldBytes = 0 }: Debt = {}): boolean {
    if (this.#all.size >= MAX_WRITES || this.#heldBytes + heldBytes > MAX_HELD_BYTES) return false
    const owed = { hash, write, heldBytes, ran }
    this.#all.add(owed)
    this.#byHash.set(hash, (this.#byHash.get(hash) ?? new Set()).add(owed))
    this.#heldBytes += heldBytes
    return true
  }

  owes(hash: string): boolean {
    return this.#all.size > 0 && this.#byHash.has(hash)
  }

  /** Whether this process knows, though the store does not, that the operation has begun. */
  knowsRan(hash: string): boolean {
    return [...(this.#byHash.get(hash) ?? [])].some(({ ran }) => ran)
  }

  /** Makes one operation's writes now, so that its retry does not overtake them. Rejects if the store still fails. */
  async settle(hash: string): Promise<void> {
    for (const owed of [...(this.#byHash.get(hash) ?? [])]) await this.#make(owed)
  }

  /** One round, which ends at the first group of writes that all fail: the store is still down. Never rejects. */
  retry(): Promise<void> {
    return this.#retrying.run(() => this.#round())
  }

  async #round(): Promise<void> {
    const owed = [...this.#all]
    for (let at = 0; at < owed.length; at += PARALLEL_WRITES) {
      const group = owed.slice(at, at + PARALLEL_WRITES)
      const results = await Promise.allSettled(group.map((each) => this.#make(each)))
      // What failed goes to the back, so that one shard that is down does not hold up the others.
      for (const each of group) if (this.#all.delete(each)) this.#all.add(each)
      if (results.every(({ status }) => status === 'rejected')) return
    }
  }

  async #make(owed: Owed): Promise<void> {
    try {
      await owed.write()
    } catch (error) {
      if (!(error instanceof FormatError)) throw error
      this.#warn(`Gave up a write for operation ${owed.hash}: ${messageOf(error)}`)
    }
    if (!this.#all.delete(owed)) return
    this.#heldBytes -= owed.heldBytes
    const siblings = this.#byHash.get(owed.hash)
    if (siblings?.delete(owed) && siblings.size === 0) this.#byHash.delete(owed.hash)
  }
}
