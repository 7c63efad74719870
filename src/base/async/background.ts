import { messageOf } from '../../errors.js'
import type { Clock } from './clock.js'

/** Work of which one run is under way at most. Whoever asks meanwhile shares that run. */
export class SingleFlight<Result = void> {
  #current: Promise<Result> | undefined

  get current(): Promise<Result> | undefined {
    return this.#current
  }

  run(work: () => Promise<Result>): Promise<Result> {
    this.#current ??= work().finally(() => {
      this.#current = undefined
    })
    return this.#current
  }
}

/** Starts `work` every `periodMs`, unless it is still under way. The result stops that, and waits for the last run. */
export function repeat(clock: Clock, periodMs: number, work: () => Promise<void>): () => Promise<void> {
  const flight = new SingleFlight()
  const cancel = clock.every(periodMs, () => void flight.run(work))
  return async (): Promise<void> => {
    cancel()
    await flight.current
  }
}

/** For work that is tried again and again: one warning for as long as it goes on failing in the same way. */
export class WarnOnce {
  readonly #warn: (message: string) => void
  readonly #what: string
  #problem: string | undefined

  constructor(warn: (message: string) => void, what: string) {
    this.#warn = warn
    this.#what = what
  }

  get standing(): boolean {
    return this.#problem !== undefined
  }

  raise(error: unknown): void {
    const problem = messageOf(error)
    if (problem !== this.#problem) this.#warn(`${this.#what}: ${problem}`)
    this.#problem = problem
  }

  withdraw(): void {
    this.#problem = undefined
  }
}
