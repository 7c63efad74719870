import { type Clock, systemClock } from '../base/async/clock.js'
import { Batcher } from './batcher.js'
import type { Change, Found, Head, Read, Store, Swapped } from './contract.js'
import { RecordLocked } from './locked.js'
import { newStamp } from './stamp.js'

export const DEFAULT_STORE_TIMEOUT_MS = 5000
/** Each lost race means that another writer won, so this many in a row means a fault, not contention. */
const MAX_UPDATE_ATTEMPTS = 100

export interface RecordsOptions {
  readonly clock?: Clock | undefined
  readonly timeoutMs?: number | undefined
  /** Told of every round trip to the store. */
  readonly onTrip?: ((kind: 'read' | 'swap', elapsedMs: number, failed: boolean) => void) | undefined
}

/** A change without the fields that `update` fills in. */
export type Edit = Omit<Change, 'id' | 'expect' | 'stamp'>

/** The edit that deletes a record. `list` is its due list, if it uses one. */
export function removal(list?: string): Edit {
  return { value: undefined, ttlMs: 1, list }
}

function sizeOfChange(change: Change): number {
  let bytes = change.value?.length ?? 0
  if (change.put) for (const part of change.put) bytes += part.value.length
  return bytes
}

type Send<Item, Result> = (items: Item[]) => Promise<readonly (Result | Error)[]>

function timed<Item, Result>(
  kind: 'read' | 'swap',
  send: Send<Item, Result>,
  onTrip: RecordsOptions['onTrip'],
): Send<Item, Result> {
  if (!onTrip) return send
  return async (items: Item[]): ReturnType<typeof send> => {
    const start = performance.now()
    let failed = true
    try {
      const results = await send(items)
      failed = results.some((result) => result instanceof Error && !(result instanceof RecordLocked))
      return results
    } finally {
      onTrip(kind, performance.now() - start, failed)
    }
  }
}

/** A store, one record at a time. Calls made together travel together. A rejection means "unknown". */
export class Records {
  readonly store: Store
  readonly clock: Clock
  readonly #reads: Batcher<Read, Found | undefined>
  readonly #swaps: Batcher<Change, Swapped>

  constructor(store: Store, options: RecordsOptions = {}) {
    const { clock = systemClock, timeoutMs = DEFAULT_STORE_TIMEOUT_MS, onTrip } = options
    const shared = { ...store.batching, clock, timeoutMs }
    this.store = store
    this.clock = clock
    this.#reads = new Batcher({ ...shared, sizeOf: () => 0, send: timed('read', (reads) => store.read(reads), onTrip) })
    this.#swaps = new Batcher({
      ...shared,
      sizeOf: sizeOfChange,
      send: timed('swap', (changes) => store.swap(changes), onTrip),
    })
  }

  read(id: string, parts?: readonly string[]): Promise<Found | undefined> {
    return this.#reads.call({ id, parts })
  }

  swap(change: Change): Promise<Swapped> {
    return this.#swaps.call(change)
  }

  /** One try at a write, if the record's stamp is `expect`. Resolves to the new stamp, or `undefined` if it was not applied. */
  async tryWrite(id: string, expect: string | undefined, edit: Edit): Promise<string | undefined> {
    const stamp = newStamp()
    const { kind } = await this.swap({ id, expect, stamp, ...edit })
    return kind === 'applied' ? stamp : undefined
  }

  /**
   * Reads, edits and swaps until no other writer is in between. `edit` may run several times, and gives
   * `undefined` to leave the record alone. Resolves to whether it wrote. With `known`, a head that the caller has
   * seen, there is no read unless the record has changed since.
   */
  async update(id: string, edit: (head: Head | undefined) => Edit | undefined, known?: Head): Promise<boolean> {
    let head: Head | undefined = known ?? (await this.read(id))
    for (let attempt = 0; attempt < MAX_UPDATE_ATTEMPTS; attempt++) {
      const edited = edit(head)
      if (!edited) return false
      const result = await this.swap(Object.assign({}, edited, { id, expect: head?.stamp, stamp: newStamp() }))
      if (result.kind !== 'conflict') return result.kind === 'applied'
      head = result.head
    }
    throw new Error(`record ${id} changed ${MAX_UPDATE_ATTEMPTS} times in a row while it was being updated`)
  }
}
