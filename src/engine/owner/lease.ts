import type { Head } from '../../store/contract.js'
import type { EngineContext } from '../context.js'
import type { Extras } from '../record/change.js'
import type { ClaimIdentity, Progress, Running } from '../record/record.js'
import { type Hold, writeFenced } from './fence.js'
import type { Leases } from './leases.js'

const PUBLISH_MS = 20
/** With many operations under way, chunks gather for longer, so that streams cost under 1,000 writes a second. */
const PUBLISH_MS_PER_LEASE = 1

/** An owner's hold on a running record: it renews the lease, and publishes a live stream's chunks with it. */
export class Lease implements Hold {
  /** Where `Leases` keeps it, or -1. */
  slot = -1
  readonly hash: string
  identity: ClaimIdentity
  stamp: string | undefined
  last: Head | undefined
  /** Whether the record may have chunks, which the write that settles it must drop. */
  hasChunks = false
  /** Whether its answer is a stream that has begun. */
  isStreaming = false
  readonly #context: EngineContext
  readonly #held: Leases
  #progress: Progress | undefined
  /** Sent again unchanged until the store confirms it, so a chunk's number always means the same bytes. */
  #unconfirmed: Extras | undefined
  readonly #claimedAt: number
  #renewedAt: number
  #overdue = false
  #writing = false
  #ending = false
  #lost = false
  #controller: AbortController | undefined

  constructor(
    context: EngineContext,
    held: Leases,
    hash: string,
    identity: ClaimIdentity,
    stamp: string,
    sentAt: number,
  ) {
    this.#context = context
    this.#held = held
    held.add(this)
    this.hash = hash
    this.identity = identity
    this.stamp = stamp
    this.#claimedAt = context.clock.monotonic()
    this.#renewedAt = sentAt
  }

  /** How long the work has had. */
  get elapsedMs(): number {
    return this.#context.clock.monotonic() - this.#claimedAt
  }

  /** Aborts when the lease has run out unrenewed, or the record has gone to someone else. */
  get signal(): AbortSignal {
    this.#controller ??= new AbortController()
    if (this.#lost) this.#controller.abort(new Error('The lease on this operation was lost.'))
    return this.#controller.signal
  }

  get publishing(): boolean {
    return this.#writing || this.#unconfirmed !== undefined
  }

  get publishDelayMs(): number {
    return Math.max(PUBLISH_MS, this.#held.size * PUBLISH_MS_PER_LEASE)
  }

  publish(progress: Progress, chunks: Extras): void {
    this.#progress = progress
    this.#unconfirmed = chunks
    this.hasChunks = true
    void this.#write()
  }

  /** Renews at a third of the lease, which leaves room for a renewal that fails. */
  tick(now: number, renewNow: boolean): void {
    const { leaseMs } = this.#context
    if (now - this.#renewedAt >= leaseMs) this.#lose()
    this.#overdue ||= renewNow
    if (!this.#writing && (this.#overdue || this.#unconfirmed || now - this.#renewedAt >= leaseMs / 3))
      void this.#write()
  }

  /** No more renewals: one that came after the owner's own "in doubt" would make the record look alive. */
  stop(): void {
    this.#ending = true
  }

  end(): void {
    this.#ending = true
    this.#held.delete(this)
  }

  async #write(): Promise<void> {
    const { clock, leaseMs } = this.#context
    const sentAt = clock.monotonic()
    const progress = this.#progress
    const running = (identity: ClaimIdentity): Running | undefined =>
      this.#ending
        ? undefined
        : { state: 'running', identity, elapsedMs: Math.round(this.elapsedMs), leaseMs, progress }
    this.#writing = true
    this.#overdue = false
    try {
      const record = await writeFenced(this.#context, this, running, this.#unconfirmed ?? {})
      this.#unconfirmed = undefined
      this.#renewedAt = sentAt
      if (!record && !this.#ending) {
        this.stop()
        this.#lose()
      }
    } catch {
      // The next tick tries again. If the store stays away, the lease lapses by itself.
    }
    this.#writing = false
  }

  #lose(): void {
    this.#lost = true
    if (this.#controller) void this.signal
  }
}
