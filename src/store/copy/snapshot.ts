import { groupsOf } from '../../base/groups.js'
import { ConfigError } from '../../errors.js'
import { type Described, MAX_CHANGE_BYTES, MAX_PARTS_PER_CALL, type Part, type Store } from '../contract.js'
import { Records } from '../records.js'

/** Two stores' clocks, and the moments at which they were asked, may differ by this much. */
export const TIME_SLACK_MS = 5000
/** Records described in one call. */
const DESCRIBE_AT_ONCE = 500

/** A record as it was when it was described. */
export interface Snapshot extends Described {
  readonly id: string
  /** When it was described, by `performance.now()`. Its times count from then. */
  readonly at: number
}

/** The source or the target of a copy. */
export class CopyEnd {
  readonly records: Records
  readonly #describe: NonNullable<Store['describe']>
  #lists: readonly string[] = []

  constructor(store: Store, timeoutMs: number) {
    if (!store.describe) throw new ConfigError(`${store.name} cannot be copied from or to: it has no describe method`)
    this.records = new Records(store, { timeoutMs })
    this.#describe = store.describe.bind(store)
  }

  /** Call it before each pass, since lists come and go. */
  async findLists(): Promise<void> {
    this.#lists = (await this.records.store.lists?.()) ?? []
  }

  async snapshots(ids: readonly string[]): Promise<(Snapshot | undefined)[]> {
    const snapshots: (Snapshot | undefined)[] = []
    for (const some of groupsOf(ids, DESCRIBE_AT_ONCE)) {
      const described = await this.#describe(some, this.#lists)
      const at = performance.now()
      snapshots.push(...some.map((id, index) => described[index] && { ...described[index], id, at }))
    }
    return snapshots
  }

  /** `undefined` when the record has changed since the snapshot. */
  async parts({ id, stamp }: Snapshot, names: readonly string[]): Promise<Part[] | undefined> {
    if (names.length === 0) return []
    const found = await this.records.read(id, names)
    if (found?.stamp !== stamp || found.parts.includes(undefined)) return undefined
    return names.map((name, index) => ({ name, value: found.parts[index] as Buffer }))
  }
}

/** The names of a record's parts, in groups that each fit one call. The last group also has room for the head. */
export function partGroups({ parts, value }: Snapshot): string[][] {
  const groups: string[][] = [[]]
  let roomBytes = MAX_CHANGE_BYTES - value.length
  for (const [name, bytes] of parts) {
    if (bytes > roomBytes || groups.at(-1)?.length === MAX_PARTS_PER_CALL) {
      groups.push([])
      roomBytes = MAX_CHANGE_BYTES
    }
    groups.at(-1)?.push(name)
    roomBytes -= bytes
  }
  return groups.reverse()
}

/** Whether two records agree in everything but the values of their parts. */
export function looksAlike(original: Snapshot, copy: Snapshot): boolean {
  const laterMs = copy.at - original.at
  const near = (wanted: number, found: number): boolean => Math.abs(wanted - found) <= TIME_SLACK_MS
  const [due, copyDue] = [dueOf(original), dueOf(copy)]
  const sizes = new Map(copy.parts)
  return (
    original.value.equals(copy.value) &&
    near(original.ageMs + laterMs, copy.ageMs) &&
    near(original.ttlMs - laterMs, copy.ttlMs) &&
    due?.list === copyDue?.list &&
    (!due || !copyDue || near(due.inMs - laterMs, copyDue.inMs)) &&
    original.parts.length === sizes.size &&
    original.parts.every(([name, bytes]) => sizes.get(name) === bytes)
  )
}

/** A record that expires first is never due, and some stores do not list it. */
function dueOf({ due, ttlMs }: Snapshot): Snapshot['due'] {
  return due && due.inMs < ttlMs ? due : undefined
}
