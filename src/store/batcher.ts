import type { Clock } from '../base/async/clock.js'
import type { Batching } from './contract.js'
import { Deadlines } from './deadlines.js'

/** Calls that may wait for a batch. Past it a call fails at once, so a slow store cannot use up memory. */
const MAX_QUEUED_CALLS = 100_000
/** A batch is closed when it reaches this size, so that large answers do not hold up small ones for long. */
const MAX_BATCH_BYTES = 4 * 1024 * 1024
/** A store may answer without I/O. A loop of single calls then yields this often, so that leases are renewed. */
const YIELD_EVERY_MS = 10

class QueuedCall<Item, Result> {
  resolve!: (result: Result) => void
  reject!: (error: unknown) => void
  readonly item: Item
  readonly deadline: number
  readonly result: Promise<Result>

  constructor(item: Item, deadline: number) {
    this.item = item
    this.deadline = deadline
    this.result = new Promise((resolve, reject) => {
      this.resolve = resolve
      this.reject = reject
    })
  }
}

class Batch<Item, Result> {
  readonly calls: readonly QueuedCall<Item, Result>[]
  readonly deadline: number

  constructor(calls: readonly QueuedCall<Item, Result>[]) {
    this.calls = calls
    this.deadline = (calls[calls.length - 1] as QueuedCall<Item, Result>).deadline
  }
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
  readonly #queue: QueuedCall<Item, Result>[] = []
  readonly #inFlight: Deadlines<Batch<Item, Result>>
  #scheduled = false
  #lastSize = 0
  #yieldedAt = 0

  constructor(options: BatcherOptions<Item, Result>) {
    this.#options = options
    this.#inFlight = new Deadlines(options.clock, (batch) =>
      this.#fail(batch, new Error(`the store did not answer within ${options.timeoutMs} ms`)),
    )
  }

  call(item: Item): Promise<Result> {
    const { clock, timeoutMs, flushAt } = this.#options
    if (this.#queue.length >= MAX_QUEUED_CALLS) {
      return Promise.reject(new Error(`more than ${MAX_QUEUED_CALLS} calls are waiting for the store`))
    }
    const call = new QueuedCall<Item, Result>(item, clock.monotonic() + timeoutMs)
    if (this.#queue.push(call) >= flushAt) this.#flush()
    else this.#schedule()
    return call.result
  }

  #schedule(): void {
    if (this.#scheduled || this.#queue.length === 0) return
    const { clock } = this.#options
    this.#scheduled = true
    // While calls come one at a time, waiting for the event loop would add delay and gather no more of them.
    const lone = this.#lastSize === 1 && this.#inFlight.size === 0
    if (lone && Math.abs(clock.monotonic() - this.#yieldedAt) < YIELD_EVERY_MS)
      void Promise.resolve().then(this.#flushScheduled)
    else {
      this.#yieldedAt = clock.monotonic()
      clock.soon(this.#flushScheduled)
    }
  }

  readonly #flushScheduled = (): void => {
    this.#scheduled = false
    this.#flush()
  }

  #flush(): void {
    while (this.#queue.length > 0 && this.#inFlight.size < this.#options.maxInFlight) void this.#send(this.#take())
  }

  #take(): Batch<Item, Result> {
    const { maxCalls, sizeOf } = this.#options
    let count = 0
    let bytes = 0
    for (const call of this.#queue) {
      bytes += sizeOf(call.item)
      if (++count >= maxCalls || bytes >= MAX_BATCH_BYTES) break
    }
    this.#lastSize = count
    return new Batch(this.#queue.splice(0, count))
  }

  async #send(batch: Batch<Item, Result>): Promise<void> {
    const { calls } = batch
    this.#inFlight.add(batch)
    try {
      const results = await this.#options.send(calls.map((call) => call.item))
      if (!this.#inFlight.delete(batch)) return
      for (let index = 0; index < calls.length; index++) {
        const call = calls[index] as QueuedCall<Item, Result>
        const result = results[index]
        if (result instanceof Error) call.reject(result)
        else call.resolve(result as Result)
      }
      this.#schedule()
    } catch (error) {
      this.#inFlight.delete(batch)
      this.#fail(batch, error)
    }
  }

  #fail({ calls }: Batch<Item, Result>, error: unknown): void {
    for (const call of calls) call.reject(error)
    this.#schedule()
  }
}
