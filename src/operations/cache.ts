import type { Answer } from './answer.js'
import type { Completed } from './record.js'

/** How long an instance may go on replaying an answer after `forget` or `redact`. */
export const CACHE_TTL_MS = 1000
const MAX_CACHE_BYTES = 64 * 1024 * 1024
const ENTRY_OVERHEAD_BYTES = 1024

export interface Cached {
  readonly record: Completed
  /** A promise while the body is being unpacked, so that a crowd of duplicates unpacks it once. */
  answer: Answer | Promise<Answer>
  readonly until: number
}

/** Answers replayed in the last second. Entries live too briefly for an eviction order to matter. */
export class ReplayCache {
  readonly #entries = new Map<string, Cached>()
  #bytes = 0

  get(hash: string, now: number): Cached | undefined {
    const cached = this.#entries.get(hash)
    return cached && now < cached.until ? cached : undefined
  }

  /** `readAt` is a moment before the record was read, when it was at most `ageMs` old. */
  set(hash: string, record: Completed, answer: Promise<Answer>, ageMs: number, readAt: number): void {
    const bytes = sizeOf(record)
    if (record.envelope.body.kind !== 'inline' || this.#bytes + bytes > MAX_CACHE_BYTES) return
    const cached: Cached = { record, answer, until: readAt + Math.min(CACHE_TTL_MS, record.binding.ttlMs - ageMs) }
    this.#delete(hash)
    this.#entries.set(hash, cached)
    this.#bytes += bytes
    answer.then(
      (opened) => {
        cached.answer = opened
      },
      () => this.#delete(hash),
    )
  }

  prune(now: number): void {
    for (const [hash, { until }] of this.#entries) if (now >= until) this.#delete(hash)
  }

  #delete(hash: string): void {
    const cached = this.#entries.get(hash)
    if (cached && this.#entries.delete(hash)) this.#bytes -= sizeOf(cached.record)
  }
}

function sizeOf(record: Completed): number {
  return record.envelope.bytes + ENTRY_OVERHEAD_BYTES
}
