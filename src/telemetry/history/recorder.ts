import { SingleFlight, WarnOnce } from '../../base/async/background.js'
import { messageOf } from '../../errors.js'
import type { Records } from '../../store/records.js'
import type { Sample } from '../meter.js'
import { seriesKey } from '../tally.js'
import { EvictionWatch } from './evictions.js'
import { HistoryWriter } from './writer.js'

/** A flush rests this many times as long as it took, so a slow store or a crowd of writers gets fewer of them. */
const REST_FACTOR = 4
const MAX_REST_MS = 5000
const EVICTIONS_EVERY_MS = 5000

/** Decides when the history is written. A failure is logged once, and the counts wait for the store. */
export class HistoryRecorder {
  readonly #writer: HistoryWriter
  readonly #evictions: EvictionWatch
  readonly #warn: (message: string) => void
  readonly #flushing = new SingleFlight()
  #restUntil = 0
  #evictionsAt = 0
  readonly #unwritten: WarnOnce

  constructor(records: Records, retentionMs: number, warn: (message: string) => void) {
    this.#writer = new HistoryWriter(records, retentionMs)
    this.#evictions = new EvictionWatch(records)
    this.#warn = warn
    this.#unwritten = new WarnOnce(warn, 'The history cannot be written, and its counts wait')
  }

  add(sample: Sample): void {
    this.#writer.add(sample)
  }

  tick(): void {
    if (performance.now() < this.#restUntil) return
    void this.#flushing.run(() => this.#flush())
  }

  async close(): Promise<void> {
    await this.#flushing.current
    await this.#writer
      .flush()
      .catch((error: unknown) => this.#warn(`The last counts are missing from the history: ${messageOf(error)}`))
  }

  async #flush(): Promise<void> {
    const start = performance.now()
    try {
      await this.#writer.flush()
      if (start >= this.#evictionsAt) {
        this.#evictionsAt = start + EVICTIONS_EVERY_MS
        const evicted = await this.#evictions.uncounted()
        const series = new Map([[seriesKey('idempo_store_evictions_total'), [evicted]]])
        if (evicted > 0) this.add({ series, usage: new Map(), conflicts: [] })
      }
      this.#unwritten.withdraw()
    } catch (error) {
      this.#unwritten.raise(error)
    }
    const end = performance.now()
    this.#restUntil = end + Math.min(MAX_REST_MS, (end - start) * REST_FACTOR)
  }
}
