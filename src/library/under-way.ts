/** Counts the calls under way, so that a close can wait for them. */
export class UnderWay {
  /** Those that began before the close, and those that began after. */
  readonly #counts = { early: 0, late: 0 }
  #drained: Promise<void> | undefined
  #onDrained: (() => void) | undefined

  /**
   * A ticket for `leave`, or `undefined` when it is too late. A call from before the close may make further calls, and
   * would fail halfway if they were refused, so calls are taken until the last early one has ended.
   */
  enter(): 'early' | 'late' | undefined {
    if (this.#drained && this.#counts.early === 0) return undefined
    const ticket = this.#drained ? 'late' : 'early'
    this.#counts[ticket]++
    return ticket
  }

  leave(ticket: 'early' | 'late'): void {
    this.#counts[ticket]--
    this.#check()
  }

  drain(): Promise<void> {
    this.#drained ??= new Promise((resolve) => {
      this.#onDrained = resolve
    })
    this.#check()
    return this.#drained
  }

  #check(): void {
    if (this.#counts.early + this.#counts.late === 0) this.#onDrained?.()
  }
}
