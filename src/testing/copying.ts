import assert from 'node:assert/strict'
import { DAY_MS } from '../base/units.js'
import type { Described, Store } from '../store/contract.js'
import {
  after,
  apply,
  assertHead,
  type CaseContext,
  CLOCK_SLACK_MS,
  change,
  type Group,
  LONG_TTL_MS,
  parts,
  read,
} from './case.js'

async function describe(store: Store, ...ids: string[]): Promise<readonly (Described | undefined)[]> {
  return (await store.describe?.(ids, (await store.lists?.()) ?? [])) ?? []
}

/** `found` is `wanted`, less the time that has passed `since`. */
function assertLeft(found: number | undefined, wanted: number, since: number): void {
  const off = wanted - (found ?? Number.NaN)
  assert.ok(off >= -CLOCK_SLACK_MS && off <= performance.now() - since + CLOCK_SLACK_MS, `${found} is not ${wanted}`)
}

/** `describe` is optional, and a store without it passes. */
export const copying: Group = {
  async 'a record is described whole'({ store }: CaseContext): Promise<void> {
    if (!store.describe) return
    const since = performance.now()
    const first = await apply(store, change('a', { put: parts({ x: '1', empty: '', gone: '22' }), list: 'l' }))
    const second = await apply(store, after(first, { drop: ['gone'], put: parts({ y: '333' }), dueInMs: 60_000 }))
    await apply(store, change('plain', { list: 'l' }))
    const [none, whole, plain] = await describe(store, 'none', 'a', 'plain')
    assert.equal(none, undefined)
    assertHead(whole, second)
    assert.deepEqual(Object.fromEntries(whole?.parts ?? []), { x: 1, empty: 0, y: 3 })
    assert.equal(whole?.due?.list, 'l')
    assertLeft(whole?.due?.inMs, 60_000, since)
    assertLeft(whole?.ttlMs, LONG_TTL_MS, since)
    assert.deepEqual([plain?.due, plain?.parts], [undefined, []])
  },

  async 'a write can have an age, and be overdue'({ store }: CaseContext): Promise<void> {
    if (!store.describe) return
    const since = performance.now()
    await apply(store, change('recent', { list: 'l', dueInMs: -60_000, ageMs: 60_000 }))
    const old = await apply(store, change('old', { list: 'l', dueInMs: -DAY_MS, ageMs: DAY_MS }))
    assert.deepEqual(await store.due('l', 5), ['old', 'recent'])
    assertLeft(-((await read(store, 'old'))?.ageMs ?? 0), -DAY_MS, since)
    assertLeft((await describe(store, 'old'))[0]?.ttlMs, LONG_TTL_MS, since)
    await apply(store, after(old))
    assertLeft(-((await read(store, 'old'))?.ageMs ?? DAY_MS), 0, since)
  },
}
