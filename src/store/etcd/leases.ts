import type { EtcdClient } from './client.js'

/** A lease outlives its records by this much at least: instances agree on the time only to a second or so. */
const MARGIN_S = 3
/** A bucket spans up to an eighth of the TTL: a power of two of seconds, so that similar TTLs share buckets. */
const BUCKETS_PER_TTL = 8
const MAX_BUCKET_S = 512
/** The longest lease that etcd grants, some 285 years. */
const MAX_LEASE_S = 9_000_000_000

/** etcd leases, each shared by the records that expire in one bucket of time. They only free space. */
export class Leases {
  readonly #client: EtcdClient
  /** By the second at which the bucket ends. */
  readonly #buckets = new Map<number, Promise<string>>()

  constructor(client: EtcdClient) {
    this.#client = client
  }

  /** A lease that ends after `expiresAt`. */
  covering(expiresAt: number): Promise<string> {
    const nowS = this.#client.clock.now() / 1000
    const wantedS = Math.max(1, (expiresAt / 1000 - nowS) / BUCKETS_PER_TTL)
    const widthS = Math.min(MAX_BUCKET_S, 2 ** Math.floor(Math.log2(wantedS)))
    const endS = Math.ceil(expiresAt / 1000 / widthS) * widthS
    let lease = this.#buckets.get(endS)
    if (!lease) {
      for (const past of this.#buckets.keys()) if (past < nowS) this.#buckets.delete(past)
      lease = this.#grant(endS, Math.min(MAX_LEASE_S, Math.ceil(endS - nowS) + MARGIN_S))
      this.#buckets.set(endS, lease)
    }
    return lease
  }

  /** For when etcd no longer knows a lease, as after a restore from a snapshot. */
  forget(): void {
    this.#buckets.clear()
  }

  async #grant(endS: number, ttlS: number): Promise<string> {
    try {
      return (await this.#client.ask<{ ID: string }>('lease/grant', { TTL: ttlS })).ID
    } catch (error) {
      this.#buckets.delete(endS)
      throw error
    }
  }
}
