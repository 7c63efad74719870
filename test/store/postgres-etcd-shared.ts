import fc from 'fast-check'
import { expect, onTestFinished } from 'vitest'
import type { Store } from '../../src/store/contract.js'
import { MemoryStore } from '../../src/store/memory/store.js'
import { openStore } from '../../src/store/open.js'
import { newStamp } from '../../src/store/stamp.js'
import { after, apply, change, parts, read, readParts } from '../../src/testing/case.js'

/** Opens a store for the length of one test, and collects its warnings. */
export async function open(url: string, options = {}) {
  const warnings: string[] = []
  const warn = (message: string) => warnings.push(message)
  const store = await openStore(url, { namespace: 'default', timeoutMs: 20_000, warn, ...options })
  onTestFinished(() => store.close())
  return Object.assign(store, { warnings })
}

export const failureOf = (url: string, options = {}) =>
  open(url, options).then(
    () => expect.unreachable('the store opened'),
    (error: Error) => error,
  )

export const findingOf = async (store: Store, check: string) =>
  (await store.diagnose?.())?.find((finding) => finding.check === check)

/** Each format fixture holds a record `plain`, and a record `whole` that has two parts and is due on `work`. */
export async function expectFixtureRecords(store: Store) {
  expect(await read(store, 'plain')).toMatchObject({ stamp: 'fixture-stamp-01', value: Buffer.from([0, 10, 255]) })
  expect(await readParts(store, 'whole', ['a', 'b'])).toEqual(['one', 'two'])
  expect(await store.due('work', 10)).toEqual(['whole'])
  await apply(store, after(change('whole', { stamp: 'fixture-stamp-02', list: 'work' }), { put: parts({ b: 'new' }) }))
  expect(await readParts(store, 'whole', ['a', 'b'])).toEqual(['one', 'new'])
  expect(await store.due('work', 10)).toEqual([])
}

/** Random batches, crowded onto two ids, must get the answers that the memory store gives. */
export async function expectSameAsMemory(store: Store) {
  const name = fc.constantFrom('x', 'y', 'NULL', '"\\,{')
  const bytes = fc.uint8Array({ maxLength: 4 }).map((array) => Buffer.from(array))
  const edit = fc.record({
    id: fc.constantFrom('a', 'b'),
    back: fc.constantFrom(1, 1, 1, 2, 3, 99),
    value: fc.option(bytes, { nil: undefined }),
    clear: fc.boolean(),
    drop: fc.array(name, { maxLength: 2 }),
    put: fc.uniqueArray(fc.record({ name, value: bytes, ifAbsent: fc.boolean() }), { selector: (part) => part.name }),
  })
  const timeless = (results) => JSON.stringify(results, ['kind', 'head', 'stamp', 'value', 'data', 'names', 'parts'])
  const agree = fc.asyncProperty(fc.array(fc.array(edit, { minLength: 1 })), async (batches) => {
    const [model, run, stamps] = [new MemoryStore(), newStamp(), { a: [], b: [] }]
    const reads = ['a', 'b'].map((id) => ({ id: run + id, parts: ['x', 'y', 'NULL', '"\\,{'] }))
    for (const batch of batches) {
      const changes = batch.map(({ id, back, ...more }) => {
        const made = change(run + id, { ...more, expect: stamps[id].at(-back) })
        stamps[id].push(made.stamp)
        return made
      })
      expect(timeless(await store.swap(changes))).toBe(timeless(await model.swap(changes)))
      expect(timeless(await store.read(reads))).toBe(timeless(await model.read(reads)))
    }
  })
  await fc.assert(agree, { seed: 7, numRuns: 25 })
}
