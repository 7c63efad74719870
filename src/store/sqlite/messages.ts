import { bufferOf } from '../../base/bytes.js'
import type { Change, Swapped } from '../contract.js'

/** What the writing thread is started with. */
export interface ThreadSetup {
  readonly path: string
  readonly namespace: string
}

/** Changes as one string and one buffer, which cross to another thread far more cheaply than objects do. */
export interface Packed {
  readonly fields: string
  readonly bytes: ArrayBuffer
}

export type Task = { readonly kind: 'open' | 'sweep' | 'close' } | ({ readonly kind: 'swap' } & Packed)
/** `deadline` is by `steadyNow()`. */
export type Request = Task & { readonly deadline: number }
/** The changes of a request that were not applied, by their place in it. */
export type Unapplied = [index: number, answer: Swapped][]
/** Requests are answered in order. A sweep is answered with whether more is waiting. */
export type Reply = Unapplied | boolean | Error

type Fields = [
  id: string,
  expect: string | null,
  stamp: string,
  valueBytes: number | null,
  ttlMs: number,
  list: string | null,
  dueInMs: number | null,
  clear: boolean,
  drop: readonly string[] | null,
  put: (readonly [name: string, valueBytes: number, ifAbsent: boolean])[] | null,
  ageMs: number,
]

export function pack(changes: readonly Change[]): Packed {
  const values: Buffer[] = []
  let total = 0
  const add = (value: Buffer): number => {
    values.push(value)
    total += value.length
    return value.length
  }
  const fields = changes.map(
    (change): Fields => [
      change.id,
      change.expect ?? null,
      change.stamp,
      change.value ? add(change.value) : null,
      change.ttlMs,
      change.list ?? null,
      change.dueInMs ?? null,
      change.clear === true,
      change.drop ?? null,
      change.put?.map((part) => [part.name, add(part.value), part.ifAbsent === true] as const) ?? null,
      change.ageMs ?? 0,
    ],
  )
  // Not from Node's shared pool, because the buffer is handed over.
  const bytes = Buffer.allocUnsafeSlow(total)
  let offset = 0
  for (const value of values) offset += value.copy(bytes, offset)
  return { fields: JSON.stringify(fields), bytes: bytes.buffer as ArrayBuffer }
}

export function unpack({ fields, bytes }: Packed): Change[] {
  let offset = 0
  const take = (length: number): Buffer => {
    offset += length
    return Buffer.from(bytes, offset - length, length)
  }
  return (JSON.parse(fields) as Fields[]).map(
    ([id, expect, stamp, valueBytes, ttlMs, list, dueInMs, clear, drop, put, ageMs]) => ({
      id,
      expect: expect ?? undefined,
      stamp,
      value: valueBytes === null ? undefined : take(valueBytes),
      ttlMs,
      list: list ?? undefined,
      dueInMs: dueInMs ?? undefined,
      clear,
      drop: drop ?? undefined,
      put: put?.map(([name, length, ifAbsent]) => ({ name, value: take(length), ifAbsent })),
      ageMs,
    }),
  )
}

/** A Buffer arrives from another thread as a plain Uint8Array. */
export function restoreBuffers(answer: Swapped): Swapped {
  if (answer.kind !== 'conflict' || !answer.head) return answer
  return { kind: 'conflict', head: { ...answer.head, value: bufferOf(answer.head.value) } }
}
