import type { Clock } from './clock.js'

/** Says that work ran out of time rather than broke. */
export class TimeoutError extends Error {
  override readonly name: string = 'TimeoutError'
}

/** Rejects, and aborts the signal, when `work` takes too long. Code that never settles must not hold its caller for good. */
export function within<Result>(
  clock: Clock,
  timeoutMs: number,
  work: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const controller = new AbortController()
  return new Promise((resolve, reject) => {
    const cancel = clock.after(timeoutMs, () => {
      reject(new TimeoutError(`There was no answer within ${timeoutMs} ms.`))
      controller.abort()
    })
    const start = async (): Promise<Result> => work(controller.signal)
    start().then(resolve, reject).finally(cancel)
  })
}
