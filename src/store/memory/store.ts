import { LRUCache } from 'lru-cache'
import type { Clock } from '../../base/async/clock.js'
import { groupsOf } from '../../base/groups.js'
import { formatSize } from '../../base/units.js'
import {
  APPLIED,
  type Batching,
  type Change,
  type Described,
  type Finding,
  type Found,
  type Head,
  type Read,
  type Scanned,
  type Store,
  type Swapped,
} from '../contract.js'

export const ONE_PROCESS_ONLY = 'the memory store protects one process only, and forgets every key when it stops'
/** Room for the largest single change. */
export const MIN_MEMORY_BYTES = 2 * 1024 * 1024
const DEFAULT_MEMORY_BYTES = 256 * 1024 * 1024
/** What V8 spends on a record, and on a part, besides the bytes of their names and values. */
const RECORD_OVERHEAD_BYTES = 300
const PART_OVERHEAD_BYTES = 100
const STEADY_CLOCK = { now: (): number => Math.floor(performance.timeOrigin + performance.now()) }
const SCAN_PAGE_RECORDS = 500
const SWEEP_STEP_RECORDS = 10_000

/** Values are kept as Latin-1 strings: a copy that no caller can alter, and that pins no larger buffer. */
interface StoredRecord {
  readonly stamp: string
  readonly value: string
  readonly writtenAt: number
  readonly expiresAt: number
  readonly list: string | undefined
  readonly parts: Map<string, string> | undefined
  readonly partBytes: number
}

export interface MemoryOptions {
  readonly maxBytes?: number | undefined
  /** By default a clock that cannot be set, so that a change of the system's time ends no lease and no TTL. */
  readonly clock?: Pick<Clock, 'now'> | undefined
  readonly warn?: ((message: string) => void) | undefined
}

function headOf(entry: StoredRecord, now: number): Head {
  return { stamp: entry.stamp, value: Buffer.from(entry.value, 'latin1'), ageMs: Math.max(0, now - entry.writtenAt) }
}

function sizeOfPart(name: string, value: { readonly length: number } | undefined): number {
  return value === undefined ? 0 : PART_OVERHEAD_BYTES + name.length + value.length
}

/** Records in this process's memory. Past its size, those that were used longest ago are evicted. */
export class MemoryStore implements Store {
  readonly name: string = 'memory:'
  // There is no round trip to save, so a call never waits for others.
  readonly batching: Batching = { flushAt: 1, maxCalls: 1000, maxInFlight: 1000 }
  readonly #clock: Pick<Clock, 'now'>
  readonly #records: LRUCache<string, StoredRecord>
  /** For each due list, when each of its records is due. */
  readonly #lists = new Map<string, Map<string, number>>()
  #unswept: string[] = []
  #evictions = 0

  constructor({ maxBytes = DEFAULT_MEMORY_BYTES, clock = STEADY_CLOCK, warn }: MemoryOptions = {}) {
    this.#clock = clock
    this.#records = new LRUCache({
      maxSize: maxBytes,
      dispose: (entry: StoredRecord, id: string, reason: LRUCache.DisposeReason): void => {
        if (entry.list !== undefined) this.#lists.get(entry.list)?.delete(id)
        if (reason !== 'evict' || entry.expiresAt <= clock.now() || this.#evictions++ > 0) return
        warn?.(
          `the memory store is full at ${formatSize(maxBytes)} and evicts live keys, whose duplicates will run again`,
        )
      },
    })
  }

  async read(reads: readonly Read[]): Promise<(Found | undefined)[]> {
    const now = this.#clock.now()
    return reads.map(({ id, parts = [] }) => {
      const entry = this.#use(id, now)
      const values = parts.map((name) => entry?.parts?.get(name))
      return (
        entry && {
          ...headOf(entry, now),
          parts: values.map((value) => (value === undefined ? value : Buffer.from(value, 'latin1'))),
        }
      )
    })
  }

  async swap(changes: readonly Change[]): Promise<(Swapped | Error)[]> {
    const now = this.#clock.now()
    return changes.map((change) => {
      const entry = this.#use(change.id, now)
      if (entry?.stamp === change.stamp) return APPLIED
      if (entry?.stamp !== change.expect) return { kind: 'conflict', head: entry && headOf(entry, now) }
      const occupied = change.put?.filter((part) => part.ifAbsent && entry?.parts?.has(part.name))
      if (occupied?.length) return { kind: 'occupied', names: occupied.map((part) => part.name) }
      if (change.value) return this.#write(change, change.value, change.clear ? undefined : entry, now)
      this.#records.delete(change.id)
      return APPLIED
    })
  }

  async due(list: string, limit: number): Promise<string[]> {
    const now = this.#clock.now()
    const due: [id: string, dueAt: number][] = []
    for (const listed of this.#lists.get(list) ?? [])
      if (listed[1] <= now && this.#peek(listed[0], now)) due.push(listed)
    return due
      .sort((a, b) => a[1] - b[1])
      .slice(0, limit)
      .map(([id]) => id)
  }

  async *scan(prefix: string): AsyncIterable<Scanned[]> {
    // A copy of the ids, because every use of a record reorders the cache.
    const ids = [...this.#records.keys()].filter((id) => id.startsWith(prefix))
    for (const page of groupsOf(ids, SCAN_PAGE_RECORDS)) {
      const now = this.#clock.now()
      yield page.flatMap((id) => {
        const entry = this.#peek(id, now)
        return entry ? { id, ...headOf(entry, now) } : []
      })
    }
  }

  async describe(ids: readonly string[]): Promise<(Described | undefined)[]> {
    const now = this.#clock.now()
    return ids.map((id) => {
      const entry = this.#peek(id, now)
      if (!entry) return undefined
      const { list = '', parts = [], expiresAt } = entry
      const dueAt = this.#lists.get(list)?.get(id)
      return {
        ...headOf(entry, now),
        ttlMs: expiresAt - now,
        due: dueAt === undefined ? undefined : { list, inMs: dueAt - now },
        parts: Array.from(parts, ([name, value]) => [name, value.length] as const),
      }
    })
  }

  async sweep(): Promise<boolean> {
    const now = this.#clock.now()
    if (this.#unswept.length === 0) this.#unswept = [...this.#records.keys()]
    for (const id of this.#unswept.splice(-SWEEP_STEP_RECORDS)) if (!this.#peek(id, now)) this.#records.delete(id)
    return this.#unswept.length > 0
  }

  async now(): Promise<number> {
    return this.#clock.now()
  }

  /** The records stay, so that a late call is not told that its record is absent. */
  async close(): Promise<void> {}

  async diagnose(): Promise<Finding[]> {
    const fix = 'Use sqlite: on one machine, and Redis or Postgres on several.'
    return [{ check: 'persistence', level: 'warn', detail: ONE_PROCESS_ONLY, fix }]
  }

  async evictions(): Promise<number> {
    return this.#evictions
  }

  #use(id: string, now: number): StoredRecord | undefined {
    const entry = this.#records.get(id)
    if (!entry || entry.expiresAt > now) return entry
    this.#records.delete(id)
    return undefined
  }

  #peek(id: string, now: number): StoredRecord | undefined {
    const entry = this.#records.peek(id)
    return entry && entry.expiresAt > now ? entry : undefined
  }

  /** `kept` is the entry whose parts carry over. */
  #write(change: Change, value: Buffer, kept: StoredRecord | undefined, now: number): Swapped | Error {
    const { id, stamp, list, dueInMs, drop = [], put = [] } = change
    const edits = new Map<string, Buffer | undefined>(drop.map((name) => [name, undefined]))
    for (const part of put) edits.set(part.name, part.value)
    let partBytes = kept?.partBytes ?? 0
    for (const [name, part] of edits) partBytes += sizeOfPart(name, part) - sizeOfPart(name, kept?.parts?.get(name))
    const size = RECORD_OVERHEAD_BYTES + id.length + value.length + partBytes
    // The cache would drop such a record without a word, and its operation could run again.
    if (size > this.#records.maxSize) {
      return new Error(
        `a record outgrew the memory store's ${formatSize(this.#records.maxSize)}: raise it with memory:?max=`,
      )
    }
    const parts = kept?.parts ?? (put.length > 0 ? new Map<string, string>() : undefined)
    for (const [name, part] of edits) {
      if (part) parts?.set(name, part.toString('latin1'))
      else parts?.delete(name)
    }
    const entry = {
      stamp,
      value: value.toString('latin1'),
      writtenAt: now - (change.ageMs ?? 0),
      expiresAt: now + change.ttlMs,
      list,
      parts,
      partBytes,
    }
    this.#records.set(id, entry, { size })
    if (list !== undefined && dueInMs !== undefined) {
      this.#lists.set(list, (this.#lists.get(list) ?? new Map<string, number>()).set(id, now + dueInMs))
    }
    return APPLIED
  }
}
