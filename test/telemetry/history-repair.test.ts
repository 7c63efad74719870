import { expect, test } from 'vitest'
import { systemClock } from '../../src/base/async/clock.js'
import { DAY_MS, HOUR_MS } from '../../src/base/units.js'
import { MemoryStore } from '../../src/store/memory/store.js'
import { Records } from '../../src/store/records.js'
import { History } from '../../src/telemetry/history/reader.js'
import { repairHistory } from '../../src/telemetry/history/repair.js'
import { stepId, usageId } from '../../src/telemetry/history/rollup.js'
import { HistoryWriter } from '../../src/telemetry/history/writer.js'
import { countOf, seriesKey } from '../../src/telemetry/tally.js'

const RETENTION_MS = 35 * DAY_MS
const START = Date.UTC(2027, 0, 1, 12, 34, 56)

function world() {
  const time = { now: START }
  const clock = { ...systemClock, now: () => time.now }
  const records = new Records(new MemoryStore({ clock }), { clock })
  const writer = new HistoryWriter(records, RETENTION_MS)
  const history = new History(records, RETENTION_MS)
  return {
    time,
    records,
    history,
    claims: async () => countOf((await history.period(DAY_MS)).totals, 'idempo_claim_total'),
    damage: (id: string) => records.update(id, () => ({ value: Buffer.from('garbage'), ttlMs: RETENTION_MS })),
    count(claims: number) {
      writer.add({ series: new Map([[seriesKey('idempo_claim_total'), [claims]]]), usage: new Map(), conflicts: [] })
      return writer.flush()
    },
  }
}

test('a query leaves a damaged step out and names it, and the repair rebuilds it from finer steps', async () => {
  const { time, records, history, claims, damage, count } = world()
  await count(3)
  time.now += 3 * HOUR_MS
  await count(4)
  const [hour, usage] = [stepId(HOUR_MS, START), usageId(START, 0)]
  await Promise.all([hour, usage, 'history:evictions'].map(damage))
  expect([await claims(), [...history.damaged]]).toEqual([4, [hour]])
  expect(await repairHistory(records, RETENTION_MS)).toEqual([
    { id: hour, outcome: 'rebuilt' },
    ...[0, 1].map(() => ({ id: expect.stringMatching(/usage|evictions/), outcome: 'removed' })),
  ])
  expect([await claims(), await repairHistory(records, RETENTION_MS)]).toEqual([7, []])
})

test('new counts do not wait behind a damaged step', async () => {
  const { claims, damage, count } = world()
  await damage(stepId(HOUR_MS, START))
  await count(2)
  expect(await claims()).toBe(2)
})

test('a record from a newer release is not taken for damage', async () => {
  const { records, count } = world()
  await count(1)
  await records.update(stepId(HOUR_MS, START), (head) => ({ value: head.value.fill(9, 0, 1), ttlMs: DAY_MS }))
  await expect(repairHistory(records, RETENTION_MS)).rejects.toThrow('format version 9')
})
