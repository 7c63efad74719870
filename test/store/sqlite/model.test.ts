import fc from 'fast-check'
import { expect, test } from 'vitest'
import { systemClock } from '../../../src/base/async/clock.js'
import type { Change, Store } from '../../../src/store/contract.js'
import { MemoryStore } from '../../../src/store/memory/store.js'
import { connect, ensureFile } from '../../../src/store/sqlite/file.js'
import { Queries } from '../../../src/store/sqlite/queries.js'
import { Writes } from '../../../src/store/sqlite/writes.js'
import { change, LONG_TTL_MS, read, scanAll, swap } from '../../../src/testing/case.js'
import { newPath, openAt } from './support.js'

const IDS = ['a', 'ab', 'b']
const NAMES = ['x', 'y', 'z']
const maybe = <T>(arbitrary: fc.Arbitrary<T>, freq = 2) => fc.option(arbitrary, { nil: undefined, freq })
const value = fc.uint8Array({ maxLength: 8 }).map((array) => Buffer.from(array))
const part = fc.record({ name: fc.constantFrom(...NAMES), value, ifAbsent: fc.boolean() })
const intent = fc.record({
  id: fc.constantFrom(...IDS),
  guess: fc.constantFrom('right', 'right', 'right', 'absent', 'stale', 'repeat'),
  value: maybe(value, 6),
  ttlMs: fc.integer({ min: 1, max: 20 }),
  clear: fc.constantFrom(false, false, false, true),
  drop: maybe(fc.subarray(NAMES)),
  put: maybe(fc.uniqueArray(part, { selector: ({ name }) => name })),
  dueInMs: maybe(fc.nat(10)),
})
const step = fc.record({
  batch: fc.array(intent, { minLength: 1, maxLength: 6 }),
  waitMs: fc.nat(6),
  sweep: fc.boolean(),
})
const steps = fc.array(step, { minLength: 5, maxLength: 15 })

/** Plays the intents on the model one by one, and gives the changes that they became and the model's answers. */
async function play(model: Store, batch: (typeof intent extends fc.Arbitrary<infer T> ? T : never)[], more = {}) {
  const changes: Change[] = []
  const answers = []
  for (const { id, guess, ...fields } of batch) {
    const stamp = (await read(model, id))?.stamp
    const expected = { right: stamp, absent: undefined, stale: 'stale-stamp-0000', repeat: undefined }[guess]
    const own = guess === 'repeat' && stamp ? { stamp } : {}
    const one = change(id, { ...fields, ...own, expect: expected, list: 'l', ...more })
    changes.push(one)
    answers.push(await swap(model, one))
  }
  return { changes, answers }
}

const reads = IDS.map((id) => ({ id, parts: NAMES }))

test('the tables agree with the memory store on every answer, as time passes', async () => {
  const path = newPath()
  ensureFile(path)
  const db = (await connect(path, 0)).exec('BEGIN')
  let run = 0
  const property = fc.asyncProperty(steps, async (script) => {
    let now = 1000
    const model = new MemoryStore({ clock: { ...systemClock, now: () => now } })
    const [writes, queries] = [new Writes(db, `n${++run}`), new Queries(db, `n${run}`)]
    for (const { batch, waitMs, sweep } of script) {
      const { changes, answers } = await play(model, batch)
      expect(changes.map((one) => writes.swap(one, now))).toEqual(answers)
      now += waitMs
      if (sweep) expect(writes.sweep(now)).toBe(await model.sweep())
      expect(queries.due('l', 10, now).sort()).toEqual((await model.due('l', 10)).sort())
      expect(new Map(queries.page('a', 'a', now).records.map((one) => [one.id, one]))).toEqual(
        await scanAll(model, 'a'),
      )
      expect(reads.map((one) => queries.read(one, now))).toEqual(await model.read(reads))
    }
  })
  await fc.assert(property, { seed: 1, numRuns: 300 })
  db.close()
})

test('whole batches get the same answers through the writing thread', async () => {
  const store = await openAt(newPath())
  const model = new MemoryStore()
  const ageless = (answers: unknown) => JSON.stringify(answers, (key, field) => (key === 'ageMs' ? undefined : field))
  for (const { batch } of fc.sample(step, { seed: 2, numRuns: 300 })) {
    const { changes, answers } = await play(model, batch, { ttlMs: LONG_TTL_MS })
    expect(ageless(await store.swap(changes))).toBe(ageless(answers))
    expect(ageless(await store.read(reads))).toBe(ageless(await model.read(reads)))
  }
})
