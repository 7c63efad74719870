import { hash } from 'node:crypto'
import { type Change, STAMP_LENGTH } from '../contract.js'
import { removal } from '../records.js'
import { newStamp } from '../stamp.js'
import { type CopyEnd, looksAlike, partGroups, type Snapshot } from './snapshot.js'

/** No other write's stamp starts with this. */
const COPY_MARK = '~'
const SOURCE_TAG_LENGTH = 4
/** The head of a record whose parts are still arriving. A reader takes it for damaged, and so runs nothing. */
const UNFINISHED = Buffer.alloc(0)

/**
 * Moves single records. A copy's stamp is derived from its source's name and its original's stamp. So the target itself
 * shows what has been copied, what is out of date, and what a gateway has written there.
 */
export class Transfer {
  /** What the stamps of this source's copies start with. */
  readonly tag: string
  readonly #source: CopyEnd
  readonly #target: CopyEnd

  constructor(source: CopyEnd, target: CopyEnd) {
    this.tag = COPY_MARK + hash('sha256', source.records.store.name, 'base64url').slice(0, SOURCE_TAG_LENGTH)
    this.#source = source
    this.#target = target
  }

  /** Whether `copy` is a whole copy of `original`. With `everyByte`, the values of their parts are compared too. */
  async matches(original: Snapshot, copy: Snapshot, everyByte: boolean): Promise<boolean> {
    if (!looksAlike(original, copy)) return false
    if (!everyByte && copy.stamp === this.#stampFor(original.stamp)) return true
    for (const names of partGroups(original)) {
      const [wanted, found] = await Promise.all([this.#source.parts(original, names), this.#target.parts(copy, names)])
      if (!wanted?.every(({ value }, index) => found?.[index]?.value.equals(value))) return false
    }
    return true
  }

  /** Writes `original` in the place of `old`. It stops, and gives false, when either changes meanwhile. */
  async write(original: Snapshot, old: Snapshot | undefined): Promise<boolean> {
    const { id, value, due } = original
    const lastStamp = this.#stampFor(original.stamp)
    const groups = partGroups(original)
    // A store ignores a write whose stamp the record has already, so a repair takes two steps.
    if (old?.stamp === lastStamp && groups.length === 1) groups.unshift([])
    let expect = old?.stamp
    for (const [step, names] of groups.entries()) {
      const put = await this.#source.parts(original, names)
      if (!put) return false
      const last = step === groups.length - 1
      const sinceMs = performance.now() - original.at
      const change: Change = {
        id,
        expect,
        stamp: last ? lastStamp : this.#stampFor(newStamp()),
        value: last ? value : UNFINISHED,
        ttlMs: Math.max(1, Math.ceil(original.ttlMs - sinceMs)),
        ageMs: Math.floor(original.ageMs + sinceMs),
        clear: step === 0 && old !== undefined,
        put: put.length > 0 ? put : undefined,
        list: step === 0 && !last ? old?.due?.list : (due ?? old?.due)?.list,
        dueInMs: last && due ? Math.ceil(due.inMs - sinceMs) : undefined,
      }
      if ((await this.#target.records.swap(change)).kind !== 'applied') return false
      expect = change.stamp
    }
    return true
  }

  async remove({ id, stamp, due }: Snapshot): Promise<void> {
    await this.#target.records.tryWrite(id, stamp, removal(due?.list))
  }

  #stampFor(stamp: string): string {
    return (this.tag + hash('sha256', stamp, 'base64url')).slice(0, STAMP_LENGTH)
  }
}
