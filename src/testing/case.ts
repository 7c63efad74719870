import assert from 'node:assert/strict'
import { setTimeout as sleep } from 'node:timers/promises'
import { groupsOf } from '../base/groups.js'
import type { Change, Found, Scanned, Store, Swapped } from '../store/contract.js'
import { newStamp } from '../store/stamp.js'

/** The shortest life that every store can give: etcd grants no lease below it. */
export const SHORT_TTL_MS = 2000
export const LONG_TTL_MS = 3_600_000
/** How far a store's clock may be off, or how coarse it may be. */
export const CLOCK_SLACK_MS = 1500
const WAIT_LIMIT_MS = 20_000
const POLL_MS = 100

/** What one case works with. Its namespace is new and its own, so cases can run at the same time. */
export interface CaseContext {
  readonly store: Store
  /** Another instance on the same records. For a store that serves one process, the same instance. */
  openPeer(): Promise<Store>
  /** An instance on the namespace whose name is this case's plus `suffix`. */
  openNeighbour(suffix: string): Promise<Store>
}

/** Cases by name. A case fails by throwing. */
export type Group = Readonly<Record<string, (context: CaseContext) => Promise<void>>>

export function bytes(text: string): Buffer {
  return Buffer.from(text)
}

/** A change that creates a long-lived record, unless `more` says otherwise. */
export function change(id: string, more: Partial<Change> = {}): Change {
  return { id, expect: undefined, stamp: newStamp(), value: bytes('head'), ttlMs: LONG_TTL_MS, ...more }
}

/** A change that follows `previous` on the same record. */
export function after(previous: Change, more: Partial<Change> = {}): Change {
  return change(previous.id, { expect: previous.stamp, list: previous.list, ...more })
}

/** Parts whose values are the given texts. */
export function parts(texts: Readonly<Record<string, string>>, ifAbsent?: boolean): NonNullable<Change['put']> {
  return Object.entries(texts).map(([name, text]) => ({ name, value: bytes(text), ifAbsent }))
}

function known<Result>(results: readonly (Result | Error)[], count: number): Result[] {
  assert.equal(results.length, count, 'one answer for each item')
  return results.map((result) => {
    if (result instanceof Error) throw result
    return result
  })
}

export async function swapAll(store: Store, changes: readonly Change[]): Promise<Swapped[]> {
  return known(await store.swap(changes), changes.length)
}

export async function swap(store: Store, one: Change): Promise<Swapped> {
  return (await swapAll(store, [one]))[0] as Swapped
}

/** Writes the changes, which must all apply, in batches of the size that the store takes. */
export async function applyAll(store: Store, changes: readonly Change[]): Promise<void> {
  for (const batch of groupsOf(changes, store.batching.maxCalls)) {
    for (const result of await swapAll(store, batch)) assert.equal(result.kind, 'applied')
  }
}

export async function apply(store: Store, one: Change): Promise<Change> {
  await applyAll(store, [one])
  return one
}

export async function read(store: Store, id: string, names?: readonly string[]): Promise<Found | undefined> {
  return known(await store.read([{ id, parts: names }]), 1)[0]
}

/** The named parts of a record that must exist, as text. */
export async function readParts(store: Store, id: string, names: readonly string[]): Promise<(string | undefined)[]> {
  const found = await read(store, id, names)
  assert.ok(found, `${id} is absent`)
  return found.parts.map((part) => part?.toString())
}

/** Asserts that `head` is the one that `written` made. */
export function assertHead(head: Pick<Found, 'stamp' | 'value'> | undefined, written: Change): void {
  assert.ok(head, `${written.id} is absent`)
  assert.equal(head.stamp, written.stamp)
  assert.ok(Buffer.isBuffer(head.value) && written.value?.equals(head.value), `${written.id} has another value`)
}

/** Asserts a conflict with the head that `current` made, or with an absent record. */
export function assertConflict(result: Swapped | undefined, current: Change | undefined): void {
  assert.equal(result?.kind, 'conflict')
  if (current) assertHead(result.head, current)
  else assert.equal(result.head, undefined)
}

export async function scanAll(store: Store, prefix: string): Promise<Map<string, Scanned>> {
  const records = new Map<string, Scanned>()
  for await (const page of store.scan(prefix)) for (const record of page) records.set(record.id, record)
  return records
}

export async function scanIds(store: Store, prefix: string): Promise<string[]> {
  return [...(await scanAll(store, prefix)).keys()].sort()
}

export async function eventually(what: string, probe: () => Promise<boolean>): Promise<void> {
  const deadline = Date.now() + WAIT_LIMIT_MS
  while (!(await probe())) {
    assert.ok(Date.now() < deadline, `timed out waiting until ${what}`)
    await sleep(POLL_MS)
  }
}

export function expiryOf(store: Store, id: string): Promise<void> {
  return eventually(`${id} expires`, async () => (await read(store, id)) === undefined)
}

export async function sweepAll(store: Store): Promise<void> {
  await eventually('the sweep is done', async () => !(await store.sweep()))
}
