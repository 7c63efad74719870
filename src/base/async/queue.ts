/** Runs work in the order in which it comes, and only so much of it at once. */
export class WorkQueue {
  readonly #waiting: (() => void)[] = []
  #free: number

  constructor(atOnce: number) {
    this.#free = atOnce
  }

  async run<Result>(work: () => Promise<Result>): Promise<Result> {
    if (this.#free > 0) this.#free--
    else await new Promise<void>((resolve) => this.#waiting.push(resolve))
    try {
      return await work()
    } finally {
      const next = this.#waiting.shift()
      if (next) next()
      else this.#free++
    }
  }
}

/** zlib sets up a codec, of up to several megabytes, when it is called, although only four of them run at a time. */
export const codecs: WorkQueue = new WorkQueue(16)
