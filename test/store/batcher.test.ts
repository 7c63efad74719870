import fc from 'fast-check'
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest'
import { type Clock, systemClock } from '../../src/base/async/clock.js'
import { Batcher } from '../../src/store/batcher.js'
import { MemoryStore } from '../../src/store/memory/store.js'
import { Records } from '../../src/store/records.js'
import { newStamp } from '../../src/store/stamp.js'
import { apply, bytes, change, parts } from '../../src/testing/case.js'

describe('the batcher', () => {
  beforeEach(() => void vi.useFakeTimers())
  afterEach(() => void vi.useRealTimers())
  const clock: Clock = { ...systemClock, monotonic: () => Date.now(), soon: (task) => void setImmediate(task) }
  const pass = (ms = 1) => vi.advanceTimersByTimeAsync(ms)

  /** A batcher whose batches are answered by hand. `outcomes` has each call's result or error message. */
  function setUp(options = {}) {
    const sent: { items: number[]; resolve: (results: (number | Error)[]) => void; reject: (error: Error) => void }[] =
      []
    const outcomes = new Map<number, number | string>()
    const batcher = new Batcher<number, number>({
      ...{ flushAt: 100, maxCalls: 100, maxInFlight: 1, timeoutMs: 1000, clock, sizeOf: () => 0, ...options },
      send: (items) => new Promise((resolve, reject) => sent.push({ items, resolve, reject })),
    })
    const call = (...items: number[]) => {
      for (const item of items)
        batcher
          .call(item)
          .catch((error) => error.message)
          .then((outcome) => outcomes.set(item, outcome))
    }
    return { sent, outcomes, call, batches: () => sent.map(({ items }) => items) }
  }

  test('calls of one turn travel together, and an error in one place fails that call alone', async () => {
    const { sent, outcomes, call, batches } = setUp()
    call(1, 2, 3)
    expect(batches()).toEqual([])
    await pass()
    sent[0]?.resolve([10, new Error('lost'), 30])
    await pass()
    expect([...outcomes].sort()).toEqual([
      [1, 10],
      [2, 'lost'],
      [3, 30],
    ])
    await pass(1005)
    expect(vi.getTimerCount()).toBe(0)
  })

  test('calls that come one at a time wait for no turn of the event loop, and a crowd still travels together', async () => {
    const { sent, call, batches } = setUp()
    call(1)
    await pass()
    sent[0]?.resolve([10])
    await pass()
    call(2, 3)
    await Promise.resolve()
    expect(batches()).toEqual([[1], [2, 3]])
  })

  test('a batch leaves at once at flushAt, and calls gather while too many are under way', async () => {
    const { sent, outcomes, call, batches } = setUp({ flushAt: 2, maxCalls: 3 })
    call(1, 2, 3, 4, 5, 6)
    expect(batches()).toEqual([[1, 2]])
    sent[0]?.reject(new Error('down'))
    await pass()
    expect([...outcomes.values()]).toEqual(['down', 'down'])
    expect(batches()).toEqual([
      [1, 2],
      [3, 4, 5],
    ])
  })

  test('large items close a batch early', async () => {
    const { call, batches } = setUp({ maxInFlight: 9, sizeOf: () => 2 * 1024 * 1024 })
    call(1, 2, 3)
    await pass()
    expect(batches()).toEqual([[1, 2], [3]])
  })

  test('a silent store fails its calls in time, and its late answer frees no second place', async () => {
    const { sent, outcomes, call, batches } = setUp({ maxCalls: 1 })
    call(1)
    await pass(600)
    call(2, 3)
    await pass(405)
    expect([...outcomes]).toEqual([[1, 'the store did not answer within 1000 ms']])
    sent[0]?.resolve([10])
    await pass()
    expect(batches()).toEqual([[1], [2]])
    await pass(610)
    expect([...outcomes.values()]).toEqual(Array(3).fill('the store did not answer within 1000 ms'))
  })

  test('past the limit of its queue a call fails at once', async () => {
    const { outcomes, call } = setUp({ flushAt: 1 })
    for (let item = 0; item <= 100_001; item++) call(item)
    await pass()
    expect([...outcomes]).toEqual([[100_001, 'more than 100000 calls are waiting for the store']])
  })

  test('in whatever order batches are answered, each call is sent once, in order, and gets its own result', async () => {
    const small = fc.integer({ min: 1, max: 4 })
    const limits = fc.record({ flushAt: small, maxCalls: small, maxInFlight: small })
    const property = fc.asyncProperty(limits, fc.array(fc.tuple(fc.nat(5), fc.nat(3))), async (options, script) => {
      const { sent, outcomes, call, batches } = setUp(options)
      const items: number[] = []
      const open = () => sent.filter((batch) => !outcomes.has(batch.items[0] as number))
      const answer = async (pick: number) => {
        expect(open().length).toBeLessThanOrEqual(options.maxInFlight)
        const batch = open()[pick]
        batch?.resolve(batch.items.map((item) => item + 1000))
        await pass()
      }
      for (const [count, pick] of script) {
        for (let n = 0; n < count; n++) call(items.push(items.length) - 1)
        await answer(pick)
      }
      while (outcomes.size < items.length) await answer(0)
      expect(batches().flat()).toEqual(items)
      expect(batches().every((batch) => batch.length <= options.maxCalls)).toBe(true)
      expect(outcomes).toEqual(new Map(items.map((item) => [item, item + 1000])))
    })
    await fc.assert(property, { seed: 3, numRuns: 50 })
  })
})

describe('records', () => {
  const edit = { value: bytes('new'), ttlMs: 60_000 }

  test('updates that race all take effect', async () => {
    const records = new Records(new MemoryStore())
    const add = () => records.update('n', (head) => ({ ...edit, value: bytes(String(Number(head?.value ?? 0) + 1)) }))
    expect(await Promise.all(Array.from({ length: 20 }, add))).toEqual(Array(20).fill(true))
    expect(String((await records.read('n'))?.value)).toBe('20')
  })

  test('a loop of lone calls to a store that answers at once lets timers run', async () => {
    const store = Object.assign(new MemoryStore(), { batching: { flushAt: 32, maxCalls: 256, maxInFlight: 4 } })
    const records = new Records(store)
    const timer = vi.fn()
    setTimeout(timer, 50)
    for (let calls = 0; calls < 5_000_000 && timer.mock.calls.length === 0; calls++) await records.read('a')
    expect(timer).toHaveBeenCalled()
  })

  test('an update that declines, or meets an occupied part, writes nothing', async () => {
    const records = new Records(new MemoryStore())
    const { stamp } = await apply(records.store, change('a', { put: parts({ x: '1' }) }))
    expect(await records.update('a', () => undefined)).toBe(false)
    expect(await records.update('a', () => ({ ...edit, put: parts({ x: '2' }, true) }))).toBe(false)
    expect(await records.read('a', ['x'])).toMatchObject({ stamp, parts: [bytes('1')] })
  })

  test('an update that can never win gives up', async () => {
    const store = new MemoryStore()
    vi.spyOn(store, 'swap').mockResolvedValue([{ kind: 'conflict', head: undefined }])
    await expect(new Records(store).update('a', () => edit)).rejects.toThrow('100 times in a row')
  })

  test('a failure is never a miss, and every trip is reported', async () => {
    const store = new MemoryStore()
    const trips: string[] = []
    const records = new Records(store, { onTrip: (kind, _, failed) => trips.push(`${kind} ${failed}`) })
    expect(await records.read('a')).toBeUndefined()
    vi.spyOn(store, 'read').mockImplementation(() => {
      throw new Error('thrown')
    })
    vi.spyOn(store, 'swap').mockResolvedValue([new Error('in place')])
    await expect(records.read('a')).rejects.toThrow('thrown')
    await expect(records.swap(change('a'))).rejects.toThrow('in place')
    expect(trips).toEqual(['read false', 'read true', 'swap true'])
  })

  test('stamps keep their length and never repeat, also when the counter starts over', () => {
    const starts = new Set<string>()
    let [last, wrong] = ['', 0]
    for (let n = 0; n < 36 ** 4; n++) {
      const stamp = newStamp()
      const start = stamp.slice(0, 12)
      if (stamp.length !== 16 || (starts.has(start) && stamp <= last)) wrong++
      starts.add(start)
      last = stamp
    }
    expect([wrong, starts.size > 1]).toEqual([0, true])
  })
})
