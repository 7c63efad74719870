import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { expect, onTestFinished } from 'vitest'
import type { Change, Store } from '../../src/store/contract.js'
import { openStore } from '../../src/store/open.js'
import { Records } from '../../src/store/records.js'
import { newStamp } from '../../src/store/stamp.js'
import { until } from './processes.js'

/** A store that is closed with the test, and the warnings that it gives. */
export async function open(url: string, { namespace = 'test', timeoutMs = 10_000 } = {}) {
  const warnings: string[] = []
  const store = await openStore(url, { namespace, timeoutMs, warn: (message) => warnings.push(message) })
  onTestFinished(() => store.close())
  return { store, records: new Records(store, { timeoutMs }), warnings }
}

export function create(more: Partial<Change> = {}): Change {
  const id = `o:${randomUUID()}`
  return { id, expect: undefined, stamp: newStamp(), value: Buffer.from(id), ttlMs: 600_000, ...more }
}

export function after(change: Change, more: Partial<Change> = {}): Change {
  return create({ id: change.id, expect: change.stamp, ...more })
}

export async function expectKept(store: Store, changes: Change[]) {
  const found = await store.read(changes.map(({ id }) => ({ id })))
  expect(found.map((head) => (head instanceof Error ? head : head?.stamp))).toEqual(changes.map(({ stamp }) => stamp))
}

/** Resolves once a batch that reaches every shard is applied as a whole. */
export function untilWritable(store: Store) {
  return until('every shard to take writes', async () => {
    const results = await store.swap(Array.from({ length: 100 }, () => create()))
    return results.every((result) => !(result instanceof Error))
  })
}

/** Creates records with a part and a due list until it is stopped, and keeps those that were acknowledged. */
export function startLoad(records: Records) {
  const acknowledged: Change[] = []
  const failures: unknown[] = []
  let running = true
  const workers = Array.from({ length: 32 }, async () => {
    for (; running; await sleep(10)) {
      const change = create({ list: 'load', dueInMs: 0, put: [{ name: 'part', value: Buffer.from('x') }] })
      await records.swap(change).then(
        (result) => (result.kind === 'applied' ? acknowledged.push(change) : failures.push(result)),
        (error) => failures.push(error),
      )
    }
  })
  const stop = async () => {
    running = false
    await Promise.all(workers)
  }
  onTestFinished(stop)
  return {
    acknowledged,
    failures,
    stop,
    async more(count: number) {
      const goal = acknowledged.length + count
      await until(`${count} more writes`, () => acknowledged.length >= goal)
    },
  }
}

export async function levels(store: Store) {
  const findings = (await store.diagnose?.()) ?? []
  for (const finding of findings) if (finding.level !== 'ok') expect(finding.fix).toBeTruthy()
  return findings.map(({ check, level }) => `${check}: ${level}`)
}
