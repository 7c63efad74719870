import type { Cancel, Clock } from '../base/async/clock.js'

export interface Timed {
  readonly deadline: number
}

/**
 * Calls under way, added in the order of their deadlines. One timer watches them all, so that a call need not set
 * and clear its own. It does not keep the process alive.
 */
export class Deadlines<Call extends Timed> {
  readonly #clock: Clock
  readonly #onLate: (call: Call) => void
  readonly #calls: Call[] = []
  #cancel: Cancel | undefined

  constructor(clock: Clock, onLate: (call: Call) => void) {
    this.#clock = clock
    this.#onLate = onLate
  }

  get size(): number {
    return this.#calls.length
  }

  add(call: Call): void {
    this.#calls.push(call)
    if (!this.#cancel) this.#watch(call)
  }

  /** False when the call has been given up already. */
  delete(call: Call): boolean {
    const at = this.#calls.indexOf(call)
    if (at >= 0) this.#calls.copyWithin(at, at + 1).pop()
    return at >= 0
  }

  #watch({ deadline }: Call): void {
    this.#cancel = this.#clock.every(Math.max(1, deadline - this.#clock.monotonic()), () => {
      this.#cancel?.()
      // After a stall of this process the answer may already be in the socket: read it before giving up.
      const firedAt = this.#clock.monotonic()
      this.#clock.soon(() => this.#check(firedAt))
    })
  }

  #check(now: number): void {
    while ((this.#calls[0]?.deadline ?? Number.POSITIVE_INFINITY) <= now) this.#onLate(this.#calls.shift() as Call)
    this.#cancel = undefined
    if (this.#calls[0]) this.#watch(this.#calls[0])
  }
}
