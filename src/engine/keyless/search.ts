import type { Clock } from '../../base/async/clock.js'
import type { StoredSlot } from './lists.js'

/** Identical calls of one session that are closer than this are twins. A later one is taken for a retry. */
const TWINS_MS = 1000
/** A living holder answers a question within this time. */
const ANSWER_MS = 600

export interface SearchRules {
  readonly clock: Clock
  readonly windowMs: number
  readonly leaseMs: number
  readonly attemptNumber: number | undefined
  readonly session: string | undefined
  /** A call whose client is still waiting is joined, whenever and wherever it came. */
  readonly joinsAny: boolean
  /** Whether a slot may be adopted at all. */
  readonly considers: (slot: StoredSlot) => boolean
  /** Whether a holder's client is connected to this process. */
  readonly isHere: (holder: string) => boolean
}

/** What one look at a list found. */
export interface Look {
  readonly adopted?: StoredSlot | undefined
  /** The slots that may yet turn out to be abandoned. While there are any, the search goes on. */
  readonly unsure: readonly StoredSlot[]
  /** The list, with a question on each slot whose holder must be asked. */
  readonly slots: readonly StoredSlot[]
}

/** One request's search for the call that it repeats. This is the whole of the rule; it does no I/O. */
export class Search {
  readonly #rules: SearchRules
  /** The operations that were listed at the first look. One that came later cannot be an earlier attempt. */
  #earlier: ReadonlySet<string> | undefined
  /** For each holder that was asked, the number and the time of the question. */
  readonly #questions = new Map<string, { readonly number: number; readonly at: number }>()

  constructor(rules: SearchRules) {
    this.#rules = rules
  }

  look(slots: readonly StoredSlot[]): Look {
    const { attemptNumber = 0, considers, isHere } = this.#rules
    const candidates = slots.filter(considers)
    const free = candidates.filter((slot) => this.#isAdoptable(slot))
    const adopted = free.find(({ retryCount }) => retryCount === attemptNumber - 1) ?? free[0]
    if (adopted) return { adopted, unsure: [], slots }

    const unsure: StoredSlot[] = []
    const asking = slots.map((slot) => {
      if (slot.abandoned || !considers(slot) || this.#earlier?.has(slot.operation) === false) return slot
      const question = this.#questions.get(slot.holder)
      const here = isHere(slot.holder)
      if (question !== undefined && (here || slot.confirmed >= question.number)) return slot
      const asked = here || question !== undefined ? slot : { ...slot, asked: slot.asked + 1 }
      unsure.push(asked)
      return asked
    })
    return { unsure, slots: asking }
  }

  /** Takes note of a look whose questions the store has taken. */
  remember({ slots, unsure }: Look): void {
    this.#earlier ??= new Set(slots.map(({ operation }) => operation))
    const at = this.#rules.clock.monotonic()
    for (const { holder, asked: number } of unsure) {
      if (!this.#questions.has(holder)) this.#questions.set(holder, { number, at })
    }
  }

  #isAdoptable(slot: StoredSlot): boolean {
    const { attemptNumber = 0, windowMs, leaseMs, session, isHere, clock } = this.#rules
    // An attempt that skips a number comes late: the one before it waited out its timeout somewhere else.
    if (slot.abandoned) return slot.silentMs < windowMs || slot.orphaned === true || attemptNumber > slot.retryCount + 1
    if (this.#rules.joinsAny) return true
    if (!this.#earlier && session !== undefined && slot.session === session && slot.heldMs >= TWINS_MS) return true
    // After an outage of the store, or a step of its clock, every holder looks silent. So it gets time to answer.
    const question = this.#questions.get(slot.holder)
    if (!question || slot.silentMs < leaseMs || isHere(slot.holder)) return false
    return clock.monotonic() - question.at >= Math.min(ANSWER_MS, leaseMs / 2)
  }
}
