import { readFileSync } from 'node:fs'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { systemClock } from '../../src/base/async/clock.js'
import { DAY_MS, HOUR_MS } from '../../src/base/units.js'
import { MAX_CHANGE_BYTES } from '../../src/store/contract.js'
import { MemoryStore } from '../../src/store/memory/store.js'
import { Records } from '../../src/store/records.js'
import { EvictionWatch } from '../../src/telemetry/history/evictions.js'
import { History } from '../../src/telemetry/history/reader.js'
import { HistoryWriter } from '../../src/telemetry/history/writer.js'
import { Meter } from '../../src/telemetry/meter.js'
import { countOf, quantileMs, rowOf } from '../../src/telemetry/tally.js'

const RETENTION_MS = 35 * DAY_MS

function world() {
  const time = { now: Date.UTC(2027, 0, 1, 12, 34, 56) }
  const clock = { ...systemClock, now: () => time.now }
  const store = new MemoryStore({ clock })
  const records = new Records(store, { clock })
  return {
    time,
    clock,
    store,
    records,
    history: new History(records, RETENTION_MS),
    writer: new HistoryWriter(records, RETENTION_MS),
  }
}

function executions(tenants: string[], runMs = 40) {
  const meter = new Meter()
  for (const tenant of tenants)
    meter.operation({ kind: 'completed', runMs, attempt: { tenant, policy: { route: 'pay' } } })
  return meter.drain()
}

const billable = async (history, sinceMs) => countOf((await history.period(sinceMs)).totals, 'idempo_billable_total')

test('each count is added once, though writes fail, lose their reply, apply twice or apply late', async () => {
  const fault = fc.constantFrom('none', 'fail', 'lose', 'twice', 'late')
  const step = fc.record({ writer: fc.nat(2), count: fc.nat(3), passMs: fc.nat(7000), faults: fc.array(fault) })
  const property = fc.asyncProperty(fc.array(step, { maxLength: 15 }), async (steps) => {
    const { time, clock, store, history } = world()
    let faults: string[] = []
    const late = []
    const swapOne = async (change) => {
      const next = faults.pop() ?? 'none'
      if (next === 'none') await store.swap(late.splice(0))
      if (next === 'late') late.push(change)
      if (next === 'fail' || next === 'late') return new Error(next)
      if (next === 'twice') await store.swap([change])
      const [result] = await store.swap([change])
      return next === 'lose' ? new Error(next) : result
    }
    const faulty = {
      batching: store.batching,
      read: (reads) => store.read(reads),
      swap: (all) => Promise.all(all.map(swapOne)),
    }
    const writers = [0, 1, 2].map(() => new HistoryWriter(new Records(faulty, { clock }), RETENTION_MS))
    for (const each of steps) {
      time.now += each.passMs
      faults = [...each.faults]
      writers[each.writer].add(executions(Array(each.count).fill('acme')))
      await Promise.allSettled(writers.map((writer) => writer.flush()))
    }
    faults = []
    await Promise.all(writers.map((writer) => writer.flush()))
    await store.swap(late)
    const total = steps.reduce((sum, { count }) => sum + count, 0)
    for (const sinceMs of [200_000, DAY_MS, 30 * DAY_MS]) expect(await billable(history, sinceMs)).toBe(total)
    expect((await history.tenants(DAY_MS))[0]?.executed ?? 0).toBe(total)
  })
  await fc.assert(property, { seed: 7, numRuns: 40 })
})

test('a query takes what is within its time, and the average moves over 7 days', async () => {
  const { time, history, writer } = world()
  for (let hour = 0; hour < 10 * 24; hour++) {
    writer.add(executions(['acme']))
    await writer.flush()
    time.now += HOUR_MS
  }
  time.now -= HOUR_MS / 2
  const spans = [60_000, HOUR_MS, DAY_MS, 7 * DAY_MS, 400 * DAY_MS]
  expect(await Promise.all(spans.map((sinceMs) => billable(history, sinceMs)))).toEqual([0, 1, 24, 168, 240])
  expect(await history.tenants(1)).toMatchObject([{ today: { executed: 12 }, average_7d: (6 * 24 + 12) / 7 }])
  const p99 = quantileMs(rowOf((await history.period(DAY_MS)).totals, 'idempo_upstream_duration_seconds'), 0.99)
  expect(p99).toBeCloseTo(49.75)
})

test('past the room in a record, tenants are counted together and nothing is lost', async () => {
  const { store, history, writer } = world()
  writer.add(executions(Array.from({ length: 60_000 }, (_, index) => `${index}`.padEnd(128, '"'))))
  await writer.flush()
  const tenants = await history.tenants(DAY_MS)
  expect(tenants[0].tenant).toBe('(others)')
  expect(tenants.length).toBeGreaterThan(20_000)
  expect(tenants.reduce((sum, { executed }) => sum + executed, 0)).toBe(60_000)
  for await (const page of store.scan('history:'))
    for (const { value } of page) expect(value.length).toBeLessThan(MAX_CHANGE_BYTES)
})

test("instances that all see the store's evictions count them once", async () => {
  const { store, records } = world()
  const watches = [1, 2, 3].map(() => new EvictionWatch(records))
  const counted = []
  for (const total of [50, 57, 57, 60, 2]) {
    store.evictions = async () => total
    counted.push((await Promise.all(watches.map((watch) => watch.uncounted()))).reduce((sum, count) => sum + count))
  }
  expect(counted).toEqual([0, 7, 0, 3, 2])
})

test('format 1 opens, and a newer one is refused by name', async () => {
  const fixture = JSON.parse(readFileSync(new URL('../fixtures/telemetry/history-1.json', import.meta.url), 'utf8'))
  const load = async (version: number) => {
    const loaded = world()
    for (const [id, text] of Object.entries(fixture)) {
      const value = Buffer.from(text, 'base64').fill(version, 0, 1)
      await loaded.records.update(id, () => ({ value, ttlMs: DAY_MS }))
    }
    return loaded
  }
  const { history, store, records } = await load(1)
  const { totals, conflicts } = await history.period(DAY_MS)
  expect(countOf(totals, 'idempo_billable_total')).toBe(1)
  expect(quantileMs(rowOf(totals, 'idempo_upstream_duration_seconds'), 1)).toBe(50)
  expect(conflicts).toMatchObject([{ code: 'body_mismatch', request_id: 'req-1' }])
  expect(await history.tenants(DAY_MS)).toMatchObject([{ tenant: 'acme', executed: 1, refused: 1 }])
  store.evictions = async () => 10
  expect(await new EvictionWatch(records).uncounted()).toBe(7)
  await expect((await load(2)).history.period(DAY_MS)).rejects.toThrow('The metrics history has format version 2')
})
