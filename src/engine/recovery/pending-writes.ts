import { SingleFlight } from '../../base/async/background.js'
import { groupsOf } from '../../base/groups.js'
import { memory } from '../../base/memory.js'
import { FormatError, messageOf } from '../../errors.js'

/** A write that can be repeated. It resolves when nothing is left to do. */
type Write = () => Promise<unknown>

/** Past this, or past the memory budget, a write is given up and its operation ends in doubt, which is safe. */
const MAX_WRITES = 50_000
const PARALLEL_WRITES = 64

interface PendingWrite {
  readonly hash: string
  readonly write: Write
  readonly heldBytes: number
  readonly holdsAnswer: boolean
  readonly ran: boolean
}

export interface WriteFacts {
  /** Whether the write records that the operation ran, or may have. */
  readonly ran?: boolean | undefined
  /** The size of the answer, for a write that holds the only copy of one. */
  readonly heldBytes?: number | undefined
}

/** Writes that the store failed to take, tried again until it does. */
export class PendingWrites {
  readonly #warn: (message: string) => void
  readonly #byHash = new Map<string, Set<PendingWrite>>()
  readonly #all = new Set<PendingWrite>()
  readonly #retrying = new SingleFlight()

  constructor(warn: (message: string) => void) {
    this.#warn = warn
  }

  add(hash: string, write: Write, facts: WriteFacts = {}): boolean {
    const { ran = false, heldBytes = 0 } = facts
    if (this.#all.size >= MAX_WRITES || (heldBytes > 0 && !memory.unsaved.hasRoomFor(0))) return false
    const pending = { hash, write, heldBytes, holdsAnswer: facts.heldBytes !== undefined, ran }
    this.#all.add(pending)
    this.#byHash.set(hash, (this.#byHash.get(hash) ?? new Set()).add(pending))
    memory.unsaved.take(heldBytes)
    return true
  }

  get unsaved(): string[] {
    return [...this.#all].flatMap(({ hash, holdsAnswer }) => (holdsAnswer ? hash : []))
  }

  has(hash: string): boolean {
    return this.#all.size > 0 && this.#byHash.has(hash)
  }

  /** Whether this process knows, though the store does not, that the operation has begun. */
  knowsRan(hash: string): boolean {
    return [...(this.#byHash.get(hash) ?? [])].some(({ ran }) => ran)
  }

  /** Makes one operation's writes now, so that its retry does not overtake them. Rejects if the store still fails. */
  async settle(hash: string): Promise<void> {
    for (const pending of [...(this.#byHash.get(hash) ?? [])]) await this.#make(pending)
  }

  /** One round, which ends at the first group of writes that all fail: the store is still down. Never rejects. */
  retry(): Promise<void> {
    return this.#retrying.run(() => this.#round())
  }

  async #round(): Promise<void> {
    for (const group of groupsOf([...this.#all], PARALLEL_WRITES)) {
      const results = await Promise.allSettled(group.map((each) => this.#make(each)))
      // What failed goes to the back, so that one shard that is down does not hold up the others.
      for (const each of group) if (this.#all.delete(each)) this.#all.add(each)
      if (results.every(({ status }) => status === 'rejected')) return
    }
  }

  async #make(pending: PendingWrite): Promise<void> {
    try {
      await pending.write()
    } catch (error) {
      if (!(error instanceof FormatError)) throw error
      this.#warn(`Gave up a write for operation ${pending.hash}: ${messageOf(error)}`)
    }
    if (!this.#all.delete(pending)) return
    memory.unsaved.give(pending.heldBytes)
    const siblings = this.#byHash.get(pending.hash)
    if (siblings?.delete(pending) && siblings.size === 0) this.#byHash.delete(pending.hash)
  }
}
