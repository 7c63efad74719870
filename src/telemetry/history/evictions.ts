import { DAY_MS } from '../../base/units.js'
import { Format } from '../../store/format.js'
import type { Records } from '../../store/records.js'
import { HISTORY_PREFIX, unlessDamaged } from './rollup.js'

export const WATERMARK_ID = `${HISTORY_PREFIX}evictions`
export const WATERMARK = new Format<{ readonly total: number }>('The count of evictions', 1)

/** Every instance sees the store's one count of evictions. The one that moves the stored mark counts the rise. */
export class EvictionWatch {
  readonly #records: Records
  #last: number | undefined

  constructor(records: Records) {
    this.#records = records
  }

  /** The evictions that no instance has counted yet. */
  async uncounted(): Promise<number> {
    const { store } = this.#records
    if (!store.evictions || (await store.evictions()) === this.#last) return 0
    // The mark is read before the count, so a count below it means that the store has started again from 0.
    const head = await this.#records.read(WATERMARK_ID)
    const total = await store.evictions()
    const counted = (head && unlessDamaged(WATERMARK, head.value))?.total ?? this.#last ?? total
    if (total !== counted) {
      const mark = { value: WATERMARK.encode({ total }), ttlMs: 7 * DAY_MS }
      if (!(await this.#records.tryWrite(WATERMARK_ID, head?.stamp, mark))) return 0
    }
    this.#last = total
    return total < counted ? total : total - counted
  }
}
