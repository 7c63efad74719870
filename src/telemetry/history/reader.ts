import { groupsOf } from '../../base/groups.js'
import { DAY_MS } from '../../base/units.js'
import type { Records } from '../../store/records.js'
import type { Conflict } from '../meter.js'
import { addAll, addTo, type Tally, TENANT_BUCKETS } from '../tally.js'
import { ROLLUP, type Rollup, stepId, stepStart, type Tier, tiersFor, unlessDamaged, usageId } from './rollup.js'

/** An instance whose clock is this far ahead is still counted at once. */
const SKEW_MS = 60_000
const READS_AT_ONCE = 256
const AVERAGE_DAYS = 7

export interface Period {
  /** The start of the first step, which is at or a little before the time that was asked for. */
  readonly from: number
  readonly totals: Tally
  /** The latest first. */
  readonly conflicts: readonly Conflict[]
}

export interface Timeline {
  readonly stepMs: number
  readonly steps: readonly { readonly at: number; readonly totals: Tally }[]
}

export interface Usage {
  readonly executed: number
  readonly replayed: number
  readonly refused: number
}

export interface TenantUsage extends Usage {
  readonly tenant: string
  readonly today: Usage
  /** Executions a day, over today and the six days before it. */
  readonly average_7d: number
}

/** Reads what the fleet has counted. Every record's id follows from the time, so no query scans the store. */
export class History {
  /** The ids of the damaged records that queries have left out. */
  readonly damaged: Set<string> = new Set()
  readonly #records: Records
  readonly #retentionMs: number
  readonly #tiers: readonly [Tier, Tier, Tier]

  constructor(records: Records, retentionMs: number) {
    this.#records = records
    this.#retentionMs = retentionMs
    this.#tiers = tiersFor(retentionMs)
  }

  /** Fine steps lead up to the first coarse one, which keeps the start close and the reads few. */
  async period(sinceMs: number): Promise<Period> {
    const now = this.#records.clock.now()
    const [finest = this.#tiers[2]] = this.#tiers.filter(({ keptMs }) => sinceMs <= keptMs)
    const from = stepStart(now - Math.min(sinceMs, this.#retentionMs), finest.stepMs)
    const ids: string[] = []
    for (let at = from; at <= now + SKEW_MS; ) {
      const { stepMs } = this.#tiers.findLast((tier) => at % tier.stepMs === 0) ?? finest
      ids.push(stepId(stepMs, at))
      at += stepMs
    }
    const rollups = await this.#read(ids)
    const totals = rollups.reduce((sums, rollup) => addAll(sums, rollup?.rows ?? []), new Map() as Tally)
    const conflicts = rollups.flatMap((rollup) => rollup?.conflicts ?? []).sort((a, b) => b.at - a.at)
    return { from, totals, conflicts }
  }

  /** The finest steps of which there are no more than `maxSteps`. */
  async timeline(sinceMs: number, maxSteps: number): Promise<Timeline> {
    const now = this.#records.clock.now()
    const spanMs = Math.min(sinceMs, this.#retentionMs)
    const { stepMs } =
      this.#tiers.find((tier) => spanMs <= Math.min(tier.keptMs, tier.stepMs * maxSteps)) ?? this.#tiers[2]
    const starts: number[] = []
    for (let at = stepStart(now - spanMs, stepMs); at <= now; at += stepMs) starts.push(at)
    const rollups = await this.#read(starts.map((at) => stepId(stepMs, at)))
    return { stepMs, steps: starts.map((at, index) => ({ at, totals: addAll(new Map(), rollups[index]?.rows ?? []) })) }
  }

  /** Over every UTC day that the period touches. The busiest tenant comes first. */
  async tenants(sinceMs: number): Promise<TenantUsage[]> {
    const now = this.#records.clock.now()
    const days = Math.floor(now / DAY_MS) - Math.floor((now - Math.min(sinceMs, this.#retentionMs)) / DAY_MS) + 1
    const sums = new Map<string, { period: number[]; today: readonly number[]; week: number }>()
    for (let daysAgo = 0; daysAgo < Math.max(days, AVERAGE_DAYS); daysAgo++) {
      const ids = Array.from({ length: TENANT_BUCKETS }, (_, bucket) => usageId(now - daysAgo * DAY_MS, bucket))
      const day = (await this.#read(ids)).reduce((rows, each) => addAll(rows, each?.rows ?? []), new Map() as Tally)
      for (const [tenant, row] of day) {
        const sum = sums.get(tenant) ?? { period: [], today: daysAgo === 0 ? row : [], week: 0 }
        if (daysAgo < days) addTo(sum.period, row)
        if (daysAgo < AVERAGE_DAYS) sum.week += row[0] ?? 0
        sums.set(tenant, sum)
      }
    }
    const requests = ({ executed, replayed, refused }: Usage): number => executed + replayed + refused
    return [...sums]
      .map(([tenant, { period, today, week }]) => ({
        tenant,
        ...usageIn(period),
        today: usageIn(today),
        average_7d: week / AVERAGE_DAYS,
      }))
      .sort((a, b) => requests(b) - requests(a))
  }

  async #read(ids: readonly string[]): Promise<(Rollup | undefined)[]> {
    const rollups: (Rollup | undefined)[] = []
    for (const some of groupsOf(ids, READS_AT_ONCE)) {
      for (const head of await Promise.all(some.map((id) => this.#records.read(id)))) {
        const rollup = head && unlessDamaged(ROLLUP, head.value)
        if (head && !rollup) this.damaged.add(ids[rollups.length] as string)
        rollups.push(rollup)
      }
    }
    return rollups
  }
}

function usageIn([executed = 0, replayed = 0, refused = 0]: readonly number[]): Usage {
  return { executed, replayed, refused }
}
