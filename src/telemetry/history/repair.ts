import type { Records } from '../../store/records.js'
import { MAX_CONFLICTS } from '../meter.js'
import { addAll, type Tally } from '../tally.js'
import { WATERMARK, WATERMARK_ID } from './evictions.js'
import { HISTORY_PREFIX, ROLLUP, type Rollup, stepId, tiersFor, unlessDamaged } from './rollup.js'

export interface Repair {
  readonly id: string
  /** `rebuilt` from the finer steps of the same time, or `removed` where those are gone or damaged too. */
  readonly outcome: 'rebuilt' | 'removed'
}

/** Finds every damaged record of the history, and mends it. */
export async function repairHistory(records: Records, retentionMs: number): Promise<Repair[]> {
  const damaged = new Map<string, string>()
  for await (const page of records.store.scan(HISTORY_PREFIX)) {
    for (const { id, stamp, value } of page) {
      if (!(id === WATERMARK_ID ? unlessDamaged(WATERMARK, value) : unlessDamaged(ROLLUP, value)))
        damaged.set(id, stamp)
    }
  }
  const repairs: Repair[] = []
  // Coarse steps go first: once a damaged finer step is removed, it would pass for a time with no traffic.
  for (const [id, expect] of [...damaged].sort(([a], [b]) => stepOf(b).stepMs - stepOf(a).stepMs)) {
    const { stepMs, at } = stepOf(id)
    const tiers = tiersFor(retentionMs)
    const keptMs = tiers.find((tier) => tier.stepMs === stepMs)?.keptMs ?? 0
    const finer = tiers.filter((tier) => tier.stepMs < stepMs && at + tier.keptMs > records.clock.now())
    let rebuilt: Rollup | undefined
    for (const tier of finer) rebuilt ??= await sumOfSteps(records, at, stepMs, tier.stepMs)
    const ttlMs = Math.max(1, Math.ceil(at + stepMs + keptMs - records.clock.now()))
    const written = await records.tryWrite(id, expect, { value: rebuilt && ROLLUP.encode(rebuilt), ttlMs })
    if (written) repairs.push({ id, outcome: rebuilt ? 'rebuilt' : 'removed' })
  }
  return repairs
}

/** Zeros for a record that is no step of time. */
function stepOf(id: string): { readonly stepMs: number; readonly at: number } {
  const [, step = 0, start = 0] = /:(\d+):(\d+)$/.exec(id.includes('usage') ? '' : id) ?? []
  return { stepMs: Number(step) * 1000, at: Number(start) * 1000 }
}

/** `undefined` when one of the steps is damaged. */
async function sumOfSteps(records: Records, from: number, spanMs: number, stepMs: number): Promise<Rollup | undefined> {
  const ids = Array.from({ length: spanMs / stepMs }, (_, index) => stepId(stepMs, from + index * stepMs))
  const heads = await Promise.all(ids.map((id) => records.read(id)))
  const steps = heads.flatMap((head) => (head ? [unlessDamaged(ROLLUP, head.value)] : []))
  if (!steps.every((step) => step !== undefined)) return undefined
  const rows = steps.reduce((sums, step) => addAll(sums, step.rows), new Map() as Tally)
  return { marks: [], rows: [...rows], conflicts: steps.flatMap((step) => step.conflicts).slice(-MAX_CONFLICTS) }
}
