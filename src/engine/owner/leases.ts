import type { Lease } from './lease.js'

/**
 * The leases of one process. It is not a `Set`: that makes a new table for every few dozen operations, and each
 * old table keeps the next one alive, with all its operations, until a full garbage collection. With a `Set`, a fresh
 * request through the proxy takes about 8% more processor time (67 µs against 62 µs, with 64 connections on Redis).
 */
export class Leases {
  readonly #held: Lease[] = []

  get size(): number {
    return this.#held.length
  }

  get streaming(): number {
    return this.#held.reduce((count, { isStreaming }) => count + Number(isStreaming), 0)
  }

  add(lease: Lease): void {
    lease.slot = this.#held.push(lease) - 1
  }

  delete(lease: Lease): void {
    if (lease.slot < 0) return
    const last = this.#held.pop() as Lease
    if (last !== lease) {
      last.slot = lease.slot
      this.#held[last.slot] = last
    }
    lease.slot = -1
  }

  tick(now: number, renewNow: boolean): void {
    // A copy, because a lease that is lost tells its holder, who may end it there and then.
    for (const lease of [...this.#held]) lease.tick(now, renewNow)
  }
}
