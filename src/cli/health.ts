import { ConfigError, messageOf } from '../errors.js'
import type { Records } from '../store/records.js'
import { newStamp } from '../store/stamp.js'
import type { DataFlags } from './options.js'
import { print, printJson } from './output.js'
import { withStore } from './with-store.js'

/** Resolves to the time that one write took. A store that can be read but not written protects nothing. */
export async function probeStore(records: Records): Promise<number> {
  const stamp = newStamp()
  const id = `probe:${stamp}`
  const value = Buffer.from(stamp)
  const start = performance.now()
  await records.swap({ id, expect: undefined, stamp, value, ttlMs: 60_000 })
  const elapsedMs = performance.now() - start
  if (!(await records.read(id))?.value.equals(value)) throw new Error('the store did not give back what was written')
  await records.swap({ id, expect: stamp, stamp: newStamp(), value: undefined, ttlMs: 1 })
  return Math.round(elapsedMs * 10) / 10
}

export async function checkStore(flags: DataFlags): Promise<void> {
  try {
    await withStore(flags, async (records) => {
      const writeMs = await probeStore(records)
      if (flags.json) printJson({ check: 'idempotency-store', ok: true, store: records.store.name, write_ms: writeMs })
      else print(`idempotency-store: ok (${records.store.name}, a write took ${writeMs} ms)`)
    })
  } catch (error) {
    if (flags.json && !(error instanceof ConfigError))
      printJson({ check: 'idempotency-store', ok: false, error: messageOf(error) })
    throw error
  }
}
