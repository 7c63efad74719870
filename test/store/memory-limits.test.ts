import { expect, test } from 'vitest'
import { systemClock } from '../../src/base/async/clock.js'
import { ConfigError } from '../../src/errors.js'
import { MemoryStore } from '../../src/store/memory/store.js'
import { openStore } from '../../src/store/open.js'
import { after, apply, assertHead, bytes, change, read, readParts, scanIds, swap } from '../../src/testing/case.js'

const value = Buffer.alloc(600_000)

async function open(url: string) {
  const warnings: string[] = []
  const store = await openStore(url, { namespace: 'test', timeoutMs: 1000, warn: (text) => warnings.push(text) })
  return { store, warnings }
}

test('past its size it evicts what was used longest ago, counts it, and warns once', async () => {
  const { store, warnings } = await open('memory:?max=2MiB')
  expect(warnings).toEqual([expect.stringContaining('one process only')])
  for (const id of 'abc') await apply(store, change(id, { value, list: 'l', dueInMs: 0 }))
  await read(store, 'a')
  for (const id of 'de') await apply(store, change(id, { put: [{ name: 'x', value }] }))
  expect(await scanIds(store, '')).toEqual(['a', 'd', 'e'])
  expect(await store.due('l', 10)).toEqual(['a'])
  expect(await store.evictions?.()).toBe(2)
  expect(warnings.slice(1)).toEqual([expect.stringContaining('full at 2MiB')])
})

test('replaced, dropped, expired and swept data gives its room back, and is no eviction', async () => {
  let now = 0
  const store = new MemoryStore({ maxBytes: 2 * 1024 * 1024, clock: { ...systemClock, now: () => now } })
  let last = await apply(store, change('oldest'))
  for (let round = 0; round < 10; round++) {
    last = await apply(store, after(last, { drop: [`p${round - 1}`], put: [{ name: `p${round}`, value }] }))
    await apply(store, change(`short:${round}`, { value, ttlMs: 1 }))
    now++
    if (round % 4 === 0) expect(await store.sweep()).toBe(false)
  }
  assertHead(await read(store, 'oldest'), last)
  expect(await store.evictions()).toBe(0)
})

test('a change that would outgrow the whole store fails, and leaves its record as it was', async () => {
  const { store } = await open('memory:?max=2MiB')
  const put = (...names: string[]) => names.map((name) => ({ name, value }))
  const first = await apply(store, change('a', { put: put('w', 'x') }))
  await expect(swap(store, after(first, { put: put('y', 'z') }))).rejects.toThrow('outgrew')
  assertHead(await read(store, 'a'), first)
  expect(await readParts(store, 'a', ['y'])).toEqual([undefined])
})

test('changing a buffer does not change what is stored', async () => {
  const { store } = await open('memory:')
  const written = await apply(store, change('a', { value: bytes('kept') }))
  written.value?.fill(0)
  ;(await read(store, 'a'))?.value.fill(0)
  expect(String((await read(store, 'a'))?.value)).toBe('kept')
})

test.each(['memory:?max=lots', 'memory:?max=64', 'memory:?size=64MiB', 'memory:name'])('%s is refused', async (url) => {
  await expect(open(url)).rejects.toThrow(ConfigError)
})
