import { SingleFlight } from '../base/async/background.js'
import { sleep } from '../base/async/clock.js'
import { type Records, removal } from './records.js'
import { newStamp } from './stamp.js'

export const PROBE_PREFIX = 'probe:'
/** A probe takes more room than a claim, so a store that is too full for claims fails it too. */
const FILLER = Buffer.alloc(1024)
/** A record that could not be deleted is gone after this. */
const PROBE_TTL_MS = 60_000
/** Several ids, so that a cluster with one shard down still counts as up. */
const PROBES_AT_ONCE = 4
/** Health endpoints are open to anyone, so they write at most this often. */
const MIN_PAUSE_MS = 100

/** Writes, reads and deletes a new record. Resolves to the milliseconds that the first write took. */
export async function probeStore(records: Records): Promise<number> {
  const stamp = newStamp()
  const id = PROBE_PREFIX + stamp
  const value = Buffer.from(stamp)
  const put = [{ name: 'filler', value: FILLER }]
  const start = performance.now()
  await records.swap({ id, expect: undefined, stamp, value, put, ttlMs: PROBE_TTL_MS })
  const elapsedMs = performance.now() - start
  if (!(await records.read(id))?.value.equals(value)) throw new Error('the store did not give back what was written')
  await records.tryWrite(id, stamp, removal())
  return Math.round(elapsedMs * 10) / 10
}

const checks = new WeakMap<Records, { readonly probing: SingleFlight<boolean>; startedAt: number }>()

/** Whether the store takes new records now. Callers that ask at the same time share one probe. */
export function isWritable(records: Records): Promise<boolean> {
  const { clock } = records
  const check = checks.get(records) ?? { probing: new SingleFlight<boolean>(), startedAt: Number.NEGATIVE_INFINITY }
  checks.set(records, check)
  return check.probing.run(async () => {
    const pauseMs = check.startedAt + MIN_PAUSE_MS - clock.monotonic()
    if (pauseMs > 0) await sleep(clock, pauseMs)
    check.startedAt = clock.monotonic()
    return Promise.any(Array.from({ length: PROBES_AT_ONCE }, () => probeStore(records))).then(
      () => true,
      () => false,
    )
  })
}
