/** The arguments and replies of the jobs `swap`, `read` and `describe` in store.lua, which describes them. */
import { checkFormat, FormatError } from '../../errors.js'
import {
  APPLIED,
  type Change,
  type Described,
  type Found,
  type Head,
  type Read,
  STAMP_LENGTH,
  type Swapped,
} from '../contract.js'
import type { Argument } from './command.js'
import type { KeyGroup } from './keys.js'

export const FORMAT = 1
const ZERO = '0'.charCodeAt(0)
const PARTS_FLAG_AT = 1 + STAMP_LENGTH
const TTL_AT = PARTS_FLAG_AT + 1
const TTL_BYTES = 6
const VALUE_AT = TTL_AT + TTL_BYTES

export interface ScriptCall {
  readonly keys: readonly string[]
  readonly args: readonly Argument[]
}

/** The head carries its TTL, so that its age is that minus the time left and the script never builds a string. */
function encodeHead({ stamp, put, ttlMs, ageMs = 0 }: Change, value: Buffer): Argument {
  const high = Math.floor((ttlMs + ageMs) / 2 ** 24)
  const low = (ttlMs + ageMs) % 2 ** 24
  const ttl = String.fromCharCode(high >> 16, (high >> 8) & 255, high & 255, low >> 16, (low >> 8) & 255, low & 255)
  return { prefix: `${FORMAT}${stamp}${put?.length ? 1 : 0}${ttl}`, value }
}

function decodeHead(id: string, head: Buffer, leftMs: number): Head | Error {
  const format = (head[0] ?? 0) - ZERO
  if (format === FORMAT && head.length >= VALUE_AT) {
    const ageMs = Math.max(0, head.readUIntBE(TTL_AT, TTL_BYTES) - leftMs)
    return { stamp: head.toString('latin1', 1, PARTS_FLAG_AT), value: head.subarray(VALUE_AT), ageMs }
  }
  try {
    if (format <= 9) checkFormat(`the Redis record ${id}`, format, FORMAT)
  } catch (error) {
    return error as Error
  }
  return new FormatError(`the Redis record ${id} is damaged`)
}

export function encodeSwap(group: KeyGroup, changes: readonly Change[], closed: boolean): ScriptCall {
  const keys = [group.nothing]
  const args: Argument[] = ['swap', closed ? 'closed' : '', '']
  for (const change of changes) {
    keys.push(group.head + change.id)
    args.push(change.value ? encodeHead(change, change.value) : '')
  }
  const plan: unknown[] = []
  const lists = new Map<string, number>()
  for (const change of changes) {
    const { id, expect, value, ttlMs, list, dueInMs } = change
    if (list !== undefined && !lists.has(list)) lists.set(list, keys.push(group.list + list))
    const edit = encodeEdit(change, args)
    plan.push(
      expect !== undefined && `${FORMAT}${expect}`,
      value !== undefined && `${ttlMs}`,
      list !== undefined && lists.get(list),
      // A record that expires first is never due. So every entry comes due in its record's life, and is pruned then.
      value !== undefined && dueInMs !== undefined && dueInMs < ttlMs && Math.ceil(dueInMs),
      (expect !== undefined || edit !== false) && keys.push(group.parts + id),
      edit,
    )
  }
  args[2] = JSON.stringify(plan)
  return { keys, args }
}

/** Appends the values of the parts to `args`. */
function encodeEdit({ value, clear, drop, put }: Change, args: Argument[]): object | false {
  if (!clear && !drop && !put) return false
  const after = args.length
  const absent = put?.filter((part) => part.ifAbsent).map((part) => part.name) ?? []
  const stored = (value && put) ?? []
  for (const part of stored) args.push({ prefix: '', value: part.value })
  return { clear, drop: drop ?? [], put: stored.map((part) => part.name), absent, after }
}

/** `writeRefusal` is why the call was made with `closed`, if it was. */
export function decodeSwap(changes: readonly Change[], reply: unknown, writeRefusal?: string): (Swapped | Error)[] {
  const entries = reply as unknown[]
  const results = new Array<Swapped | Error>(changes.length).fill(APPLIED)
  for (let at = 0; at < entries.length; at += 3) {
    const index = (entries[at] as number) - 1
    const what = entries[at + 2] as Buffer | Buffer[] | 0 | null
    if (what === 0) {
      results[index] = new Error(writeRefusal ?? 'Redis is full (OOM): raise maxmemory, or shorten the TTLs')
    } else if (Array.isArray(what)) {
      results[index] = { kind: 'occupied', names: what.map(String) }
    } else {
      const head = what ? decodeHead((changes[index] as Change).id, what, entries[at + 1] as number) : undefined
      results[index] = head instanceof Error ? head : { kind: 'conflict', head }
    }
  }
  return results
}

export function encodeRead(group: KeyGroup, reads: readonly Read[]): ScriptCall {
  const keys = [group.nothing, ...reads.map(({ id }) => group.head + id)]
  const plan = reads.map(({ id, parts }) => (parts?.length ? [keys.push(group.parts + id), parts] : false))
  return { keys, args: ['read', JSON.stringify(plan)] }
}

export function decodeRead(reads: readonly Read[], reply: unknown): (Found | undefined | Error)[] {
  const entries = reply as unknown[]
  return reads.map(({ id, parts = [] }, index) => {
    const stored = entries[index * 3 + 1] as Buffer | null
    if (!stored) return undefined
    const head = decodeHead(id, stored, entries[index * 3] as number)
    if (head instanceof Error) return head
    const values = entries[index * 3 + 2] as (Buffer | null)[] | null
    return { parts: parts.map((_name, at) => values?.[at] ?? undefined), ...head }
  })
}

export function encodeDescribe(group: KeyGroup, records: readonly Read[], lists: readonly string[]): ScriptCall {
  const keys = [
    group.nothing,
    ...lists.map((list) => group.list + list),
    ...records.flatMap(({ id }) => [group.head + id, group.parts + id]),
  ]
  return { keys, args: ['describe', `${lists.length}`] }
}

type DescribeEntry = [ttlMs: number, head: Buffer | null, list: number, dueInMs: number, parts: [Buffer, number][]]

export function decodeDescribe(
  records: readonly Read[],
  lists: readonly string[],
  reply: unknown,
): (Described | undefined | Error)[] {
  return records.map(({ id }, index) => {
    const [ttlMs, stored, listNumber, inMs, parts] = (reply as unknown[]).slice(
      index * 5,
      index * 5 + 5,
    ) as DescribeEntry
    const head = stored ? decodeHead(id, stored, ttlMs) : undefined
    if (!head || head instanceof Error) return head
    const list = lists[listNumber - 1]
    const due = list === undefined ? undefined : { list, inMs }
    return { ...head, ttlMs, due, parts: parts.map(([name, bytes]) => [String(name), bytes] as const) }
  })
}
