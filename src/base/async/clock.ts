export type Cancel = () => void

/** Time as the engine, the inbox and the batcher see it. The simulation supplies its own. */
export interface Clock {
  /** Milliseconds since the epoch, for dates. It jumps when the system's time is set. */
  now(): number
  /** Milliseconds since an arbitrary moment. It never jumps, so every wait and every lease is measured with it. */
  monotonic(): number
  /** Runs once, and keeps the process alive until then. */
  after(delayMs: number, task: () => void): Cancel
  /** Runs repeatedly, and does not keep the process alive. */
  every(periodMs: number, task: () => void): Cancel
  /** Runs when the I/O that is ready now has been handled. */
  soon(task: () => void): void
}

export const systemClock: Clock = {
  now: (): number => Date.now(),
  monotonic: (): number => performance.now(),
  after(delayMs: number, task: () => void): Cancel {
    const timer = setTimeout(task, delayMs)
    return (): void => clearTimeout(timer)
  },
  every(periodMs: number, task: () => void): Cancel {
    const timer = setInterval(task, periodMs).unref()
    return (): void => clearInterval(timer)
  },
  soon: setImmediate,
}

export function sleep(clock: Clock, delayMs: number): Promise<void> {
  return new Promise((resolve) => clock.after(delayMs, resolve))
}
