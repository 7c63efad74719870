import type { Cancel, Clock } from '../clock.js'
import type { Batching } from './contract.js'

/** Calls that may wait for a batch. Past it a call fails at once, so a slow store cannot use up memory. */
const MAX_QUEUED_CALLS = 100_000
/** A batch is closed when it reaches this size, so that large answers do not hold up small ones for long. */
const MAX_BATCH_BYTES = 4 * 1024 * 1024

interface Call<Item, Result> {
  readonly item: Item
  readonly deadline: number
  readonly resolve: (result: Result) => void
  readonly reject: (error: unknown) => void
}

export interface BatcherOptions<Item, Result> extends Batching {
  readonly clock: Clock
  /** From the call to its answer, queueing included. */
  readonly timeoutMs: number
  readonly send: (items: Item[]) => Promise<readonly (Result | Error)[]>
  readonly sizeOf: (item: Item) => number
}

/** Gathers single calls into batches, with a bounded queue and a deadline on each batch. */
export class Batcher<Item, Result> {
  readonly #options: BatcherOptions<Item, Result>
  readonly #queue: Call<Item, Result>[] = []
  #inFlight = 0
  #scheduled = false

  constructor(options: BatcherOptions<Item, Result>) {
    this.#options = options
  }

  call(item: Item): Promise<Result> {
    return new Promise((resolve, reject) => {
      const { clock, timeoutMs, flushAt } = this.#options
      if (this.#queue.length >= MAX_QUEUED_CALLS) {
        return reject(new Error(`more than ${MAX_QUEUED_CALLS} calls are waiting for the store`))
      }
      if (this.#queue.push({ item, deadline: clock.now() + timeoutMs, resolve, reject }) >= flushAt) this.#flush()
      else this.#schedule()
    })
  }

  #schedule(): void {
    if (this.#scheduled) return
    this.#scheduled = true
    this.#options.clock.soon(() => {
      this.#scheduled = false
      this.#flush()
    })
  }

  #flush(): void {
    while (this.#queue.length > 0 && this.#inFlight < this.#options.maxInFlight) this.#send(this.#take())
  }

  #take(): Call<Item, Result>[] {
    const { maxCalls, sizeOf } = this.#options
    let count = 0
    let bytes = 0
    for (const call of this.#queue) {
      bytes += sizeOf(call.item)
      if (++count >= maxCalls || bytes >= MAX_BATCH_BYTES) break
    }
    return this.#queue.splice(0, count)
  }

  #send(calls: Call<Item, Result>[]): void {
    const { clock, send, timeoutMs } = this.#options
    let cancel: Cancel | undefined
    const finish = (results: readonly (Result | Error)[] | undefined, error?: unknown): void => {
      if (!cancel) return
      cancel()
      cancel = undefined
      this.#inFlight--
      for (let index = 0; index < calls.length; index++) {
        const call = calls[index] as Call<Item, Result>
        const result = results?.[index]
        if (!results) call.reject(error)
        else if (result instanceof Error) call.reject(result)
        else call.resolve(result as Result)
      }
      if (this.#queue.length > 0) this.#schedule()
    }
    // After a stall of this process the reply may already be in the socket: read it before giving up.
    const expire = (): void =>
      clock.soon(() => finish(undefined, new Error(`the store did not answer within ${timeoutMs} ms`)))
    const last = calls[calls.length - 1] as Call<Item, Result>
    cancel = clock.after(Math.max(0, last.deadline - clock.now()), expire)
    this.#inFlight++
    send(calls.map((call) => call.item)).then(
      (results) => finish(results),
      (error: unknown) => finish(undefined, error),
    )
  }
}
