import { LRUCache } from 'lru-cache'
import { Format } from '../../store/format.js'
import type { Records } from '../../store/records.js'
import { newStamp } from '../../store/stamp.js'

/** A call whose result its caller has not seen yet. The times are as of the list's last write, by the store's clock. */
export interface StoredSlot {
  readonly operation: string
  /** The request that holds the slot. No other can give it up. */
  readonly holder: string
  /** The holder's attempt number. */
  readonly retryCount: number
  /** The holder's client has gone without the result. */
  readonly abandoned: boolean
  /** How much longer the slot is kept. */
  readonly leftMs: number
  /** The time since the operation's first request, since the holder's arrival, and since the holder's last write. */
  readonly ageMs: number
  readonly heldMs: number
  readonly silentMs: number
  /** How often other instances have asked whether the holder's client is still there, and the last that got a yes. */
  readonly asked: number
  readonly confirmed: number
  /** An earlier holder stopped answering. Its instance may be frozen, and swallow further attempts until they time out. */
  readonly orphaned?: boolean | undefined
  /** What the operation's record was claimed with. Version 0.1 wrote neither. */
  readonly caller?: string | undefined
  readonly fingerprint?: string | undefined
  readonly session?: string | undefined
}

export type SlotEdit = (slots: readonly StoredSlot[]) => readonly StoredSlot[]

export const JUST_TAKEN = { abandoned: false, ageMs: 0, heldMs: 0, silentMs: 0, asked: 0, confirmed: 0 }

/** Identical calls of one caller that are tracked at once. Past it the oldest can no longer be adopted. */
const MAX_SLOTS = 2000
const MAX_REMEMBERED_BYTES = 8 * 1024 * 1024
const PREFIX = 'r:'
// Instances of version 0.1 share these records. They keep the fields that they do not know, and write slots without them.
const FORMAT = new Format<readonly StoredSlot[]>('The list of keyless calls', 1)

interface Round {
  readonly edits: SlotEdit[]
  readonly done: Promise<void>
}

interface Written {
  readonly stamp: string
  readonly value: Buffer
  readonly at: number
}

/** One record for each set of identical calls, listing their slots. */
export class SlotLists {
  readonly #records: Records
  readonly #open = new Map<string, Round>()
  readonly #last = new Map<string, Promise<void>>()
  readonly #written = new LRUCache<string, Written>({
    maxSize: MAX_REMEMBERED_BYTES,
    sizeCalculation: ({ value }: Written): number => value.length,
  })

  constructor(records: Records) {
    this.#records = records
  }

  async read(name: string): Promise<readonly StoredSlot[]> {
    return slotsIn(await this.#records.read(PREFIX + name))
  }

  /** Whether this process knows of no slot in the list. Another process may have written some. */
  seemsEmpty(name: string): boolean {
    return !this.#written.has(name) && !this.#last.has(name)
  }

  /** `edit` may run more than once, and its last run counts. Edits that wait for one list share a write, in order. */
  edit(name: string, edit: SlotEdit): Promise<void> {
    const open = this.#open.get(name)
    if (open) {
      open.edits.push(edit)
      return open.done
    }
    const edits = [edit]
    const write = (): Promise<void> => {
      this.#open.delete(name)
      return this.#write(name, edits)
    }
    const done = (this.#last.get(name) ?? Promise.resolve()).then(write, write).finally(() => {
      if (this.#last.get(name) === done) this.#last.delete(name)
    })
    this.#open.set(name, { edits, done })
    this.#last.set(name, done)
    return done
  }

  /** Resolves when every edit made so far has been written, or has failed. */
  async settled(): Promise<void> {
    await Promise.allSettled(this.#last.values())
  }

  /** A list is usually absent, or as this process left it. Assuming so makes an edit one round trip. */
  async #write(name: string, edits: readonly SlotEdit[]): Promise<void> {
    const records = this.#records
    const [id, stamp, at] = [PREFIX + name, newStamp(), records.clock.monotonic()]
    const known = this.#written.get(name)
    this.#written.delete(name)
    const change = edited(slotsIn(known && { value: known.value, ageMs: at - known.at }), edits)
    if (change && (await records.swap({ id, expect: known?.stamp, stamp, ...change })).kind === 'applied') {
      if (change.value) this.#written.set(name, { stamp, value: change.value, at })
    } else await records.update(id, (head) => edited(slotsIn(head), edits))
  }
}

function slotsIn(head: { readonly value: Buffer; readonly ageMs: number } | undefined): readonly StoredSlot[] {
  if (!head) return []
  const passedMs = Math.max(0, Math.round(head.ageMs))
  return FORMAT.decode(head.value).fields.flatMap((stored) => {
    const slot = Object.assign({ leftMs: 0 }, JUST_TAKEN, stored)
    slot.leftMs -= passedMs
    slot.ageMs += passedMs
    slot.heldMs += passedMs
    slot.silentMs += passedMs
    return slot.leftMs > 0 ? slot : []
  })
}

function edited(
  before: readonly StoredSlot[],
  edits: readonly SlotEdit[],
): { value: Buffer | undefined; ttlMs: number } | undefined {
  const after = edits.reduce((slots, edit) => edit(slots), before).slice(-MAX_SLOTS)
  if (after.length === before.length && after.every((slot, index) => slot === before[index])) return undefined
  const ttlMs = Math.ceil(Math.max(1, ...after.map(({ leftMs }) => leftMs)))
  return { value: after.length > 0 ? FORMAT.encode(after) : undefined, ttlMs }
}
