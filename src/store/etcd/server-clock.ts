/** The `Date` header counts whole seconds. */
const RESOLUTION_MS = 1000

/**
 * The time at the etcd server, which has no call that tells it. Each reply's `Date` header bounds it, and the
 * estimate moves only as far as those bounds demand. So it is within a second after one reply, closes in as
 * replies fall on either side of a tick, and ignores later steps of this machine's wall clock.
 */
export class ServerClock {
  #offsetMs = Date.now() - performance.now()

  now(): number {
    return Math.floor(performance.now() + this.#offsetMs)
  }

  /** The server wrote `date` between `sentAt` and `receivedAt`, both by `performance.now()`. */
  observe(date: string, sentAt: number, receivedAt: number): void {
    const second = Date.parse(date)
    if (Number.isNaN(second)) return
    this.#offsetMs = Math.min(Math.max(this.#offsetMs, second - receivedAt), second + RESOLUTION_MS - sentAt)
  }
}
