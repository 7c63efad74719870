import { DAY_MS, HOUR_MS } from '../../base/units.js'
import { ifReadable, unlessUnreadable } from '../../errors.js'
import { Format } from '../../store/format.js'
import type { Conflict } from '../meter.js'

/** What the whole fleet counted in one step of time. */
export interface Rollup {
  /** The number of each writer's last batch in these rows, so that no batch is added twice. The latest come last. */
  readonly marks: readonly (readonly [writer: string, batch: number])[]
  readonly rows: readonly (readonly [key: string, row: readonly number[]])[]
  readonly conflicts: readonly Conflict[]
}

export const ROLLUP = new Format<Rollup>('The metrics history', 1)

export const HISTORY_PREFIX = 'history:'

/** The fields of a history record, or `undefined` when it is damaged. One from a newer release is refused by name. */
export function unlessDamaged<Fields>(format: Format<Fields>, value: Buffer): Fields | undefined {
  try {
    return format.decode(value).fields
  } catch (error) {
    // The checksum does not cover the version, so a newer record is one that is intact under version 1.
    const isNewer = (value[0] ?? 0) > 1 && ifReadable(() => format.decode(Buffer.from(value).fill(1, 0, 1)))
    if (isNewer) throw error
    return unlessUnreadable(error)
  }
}

export interface Tier {
  readonly stepMs: number
  readonly keptMs: number
}

/** Each count goes into one step of every tier, so a long query reads few records. The finest comes first. */
export function tiersFor(retentionMs: number): readonly [Tier, Tier, Tier] {
  return [
    { stepMs: 10_000, keptMs: 2 * HOUR_MS },
    { stepMs: 300_000, keptMs: 8 * DAY_MS },
    { stepMs: HOUR_MS, keptMs: retentionMs },
  ]
}

export function stepStart(at: number, stepMs: number): number {
  return at - (at % stepMs)
}

export function stepId(stepMs: number, at: number): string {
  return `${HISTORY_PREFIX}${stepMs / 1000}:${stepStart(at, stepMs) / 1000}`
}

/** Tenants' usage is kept by UTC day, in one record for each tenant bucket. */
export function usageId(at: number, bucket: number): string {
  return `${HISTORY_PREFIX}usage:${Math.floor(at / DAY_MS)}:${bucket}`
}

/** Stands for the routes or tenants that found no room in a record. */
export const OTHERS = '(others)'
