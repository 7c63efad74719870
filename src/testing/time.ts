import assert from 'node:assert/strict'
import { DAY_MS } from '../base/units.js'
import type { Change, Head, Store } from '../store/contract.js'
import {
  after,
  apply,
  applyAll,
  assertConflict,
  assertHead,
  type CaseContext,
  CLOCK_SLACK_MS,
  change,
  eventually,
  expiryOf,
  type Group,
  parts,
  read,
  readParts,
  SHORT_TTL_MS,
  scanAll,
  scanIds,
  swap,
  sweepAll,
} from './case.js'

const YEAR_MS = 365 * DAY_MS

/** Gives a short-lived record with a part a long life. On a busy machine it can expire first, so this tries again. */
async function extended(store: Store): Promise<Change> {
  let second = change('a')
  await eventually('a record is rewritten in time', async () => {
    const first = await apply(store, change('a', { ttlMs: SHORT_TTL_MS, put: parts({ x: '1' }) }))
    second = after(first)
    return (await swap(store, second)).kind === 'applied'
  })
  return second
}

/** Waits until a record that is written now, with the short life, has expired. */
async function outliveShortTtl(store: Store): Promise<void> {
  await apply(store, change('witness', { ttlMs: SHORT_TTL_MS + CLOCK_SLACK_MS }))
  await expiryOf(store, 'witness')
}

function assertAge(head: Head | undefined, leastMs: number, writtenAfter: number): void {
  const mostMs = Date.now() - writtenAfter + CLOCK_SLACK_MS
  assert.ok(head && head.ageMs >= leastMs && head.ageMs <= mostMs, `age ${head?.ageMs}, not ${leastMs} to ${mostMs}`)
}

export const time: Group = {
  async 'the clock tells the time in milliseconds'({ store }: CaseContext): Promise<void> {
    const start = await store.now()
    assert.ok(Math.abs(start - Date.now()) < 3_600_000)
    await eventually('the clock moves', async () => (await store.now()) > start)
  },

  async 'a head ages from its last write, whoever asks'({ store, openPeer }: CaseContext): Promise<void> {
    const peer = await openPeer()
    const start = Date.now()
    const first = await apply(store, change('a'))
    assertAge(await read(peer, 'a'), 0, start)
    await eventually('it has aged', async () => ((await read(peer, 'a'))?.ageMs ?? 0) >= 2 * CLOCK_SLACK_MS)
    await apply(store, first)
    const lost = await swap(peer, change('a'))
    assert.equal(lost.kind, 'conflict')
    for (const head of [await read(peer, 'a'), lost.head, (await scanAll(peer, 'a')).get('a')]) {
      assertAge(head, CLOCK_SLACK_MS, start)
    }
    const rewritten = Date.now()
    await apply(store, after(first))
    assertAge(await read(peer, 'a'), 0, rewritten)
  },

  async 'a record lasts for its TTL, and is then absent to every call'({ store }: CaseContext): Promise<void> {
    const start = Date.now()
    const first = await apply(
      store,
      change('a', { ttlMs: SHORT_TTL_MS, list: 'l', dueInMs: 0, put: parts({ x: '1' }) }),
    )
    await expiryOf(store, 'a')
    assert.ok(Date.now() - start >= SHORT_TTL_MS - CLOCK_SLACK_MS, 'it expired early')
    assert.equal(await read(store, 'a', ['x']), undefined)
    assert.deepEqual(await scanIds(store, ''), [])
    assert.deepEqual(await store.due('l', 10), [])
    assertConflict(await swap(store, after(first)), undefined)
  },

  async 'a TTL may be a millisecond or years'({ store }: CaseContext): Promise<void> {
    const lasting = change('long', { ttlMs: 10 * YEAR_MS, list: 'l', dueInMs: YEAR_MS })
    await applyAll(store, [change('short', { ttlMs: 1 }), lasting])
    await expiryOf(store, 'short')
    assertHead(await read(store, 'long'), lasting)
    assert.deepEqual(await store.due('l', 10), [])
  },

  async 'a new head extends the life of its parts'({ store }: CaseContext): Promise<void> {
    const second = await extended(store)
    await outliveShortTtl(store)
    await sweepAll(store)
    assertHead(await read(store, 'a'), second)
    assert.deepEqual(await readParts(store, 'a', ['x']), ['1'])
  },

  async 'a new head shortens the life of its parts, which never resurface'({ store }: CaseContext): Promise<void> {
    const first = await apply(store, change('a', { put: parts({ x: '1', y: '2' }) }))
    await apply(store, after(first, { ttlMs: SHORT_TTL_MS }))
    await expiryOf(store, 'a')
    await apply(store, change('a', { put: parts({ y: 'new' }, true) }))
    assert.deepEqual(await readParts(store, 'a', ['x', 'y']), [undefined, 'new'])
  },

  async 'the successor of an expired record starts clean, and no sweep harms it'({
    store,
  }: CaseContext): Promise<void> {
    await apply(store, change('a', { ttlMs: SHORT_TTL_MS, list: 'l', dueInMs: 0, put: parts({ x: '1', y: '2' }) }))
    await expiryOf(store, 'a')
    const successor = await apply(store, change('a', { list: 'l', put: parts({ y: 'new' }, true) }))
    assert.deepEqual(await readParts(store, 'a', ['x', 'y']), [undefined, 'new'])
    assert.deepEqual(await store.due('l', 10), [])
    await outliveShortTtl(store)
    await sweepAll(store)
    assertHead(await read(store, 'a'), successor)
    assert.deepEqual(await readParts(store, 'a', ['x', 'y']), [undefined, 'new'])
  },

  async 'a sweep comes to an end, and keeps what is live'({ store }: CaseContext): Promise<void> {
    const doomed = Array.from({ length: 20 }, (_, index) =>
      change(`old:${index}`, { ttlMs: SHORT_TTL_MS, put: parts({ x: '1' }) }),
    )
    await applyAll(store, [...doomed, change('live', { list: 'l', dueInMs: 0, put: parts({ x: '1' }) })])
    await outliveShortTtl(store)
    await sweepAll(store)
    assert.deepEqual(await scanIds(store, ''), ['live'])
    assert.deepEqual(await readParts(store, 'live', ['x']), ['1'])
    assert.deepEqual(await store.due('l', 10), ['live'])
  },
}
