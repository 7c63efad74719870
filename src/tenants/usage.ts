import type { TenantSettings } from '../config/fleet.js'
import type { Records } from '../store/records.js'
import { decodeLedger, EVERYONE, LEDGER_LIST, ledgerId, usedBytes } from './ledger.js'
import { hasQuota, limitsOf } from './limits.js'

const MAX_LISTED_TENANTS = 50_000

export interface TenantUsage {
  readonly tenant: string
  readonly used_bytes: number
  readonly quota_bytes: number | undefined
  /** As it is written in the config, such as `100/s`. */
  readonly rate: string | undefined
}

export interface Usage {
  /** False when no quota is set. Bytes are then not counted, and every `used_bytes` is 0. */
  readonly counted: boolean
  readonly used_bytes: number
  readonly quota_bytes: number | undefined
  /** Those that have something stored or have limits of their own, the largest first. */
  readonly tenants: readonly TenantUsage[]
}

/** One tenant's stored bytes and limits, across the fleet. It is one read. */
export async function readTenantUsage(
  records: Records,
  settings: TenantSettings,
  tenant: string,
): Promise<TenantUsage> {
  const head = await records.read(ledgerId(tenant))
  return describe(settings, tenant, head ? usedBytes(decodeLedger(head).lots, records.clock.now()) : 0)
}

/** Every tenant's, and the total. Its cost grows with the tenants, and not with the store. */
export async function readUsage(records: Records, settings: TenantSettings): Promise<Usage> {
  const ids = await records.store.due(LEDGER_LIST, MAX_LISTED_TENANTS)
  const heads = await Promise.all([...new Set([ledgerId(EVERYONE), ...ids])].map((id) => records.read(id)))
  const used = new Map(Object.keys(settings.overrides).map((tenant) => [tenant, 0]))
  for (const ledger of heads.flatMap((head) => (head ? decodeLedger(head) : []))) {
    used.set(ledger.tenant, usedBytes(ledger.lots, records.clock.now()))
  }
  const total = used.get(EVERYONE) ?? 0
  used.delete(EVERYONE)
  return {
    counted: hasQuota(settings),
    used_bytes: total,
    quota_bytes: settings.global_quota?.bytes,
    tenants: Array.from(used, ([tenant, bytes]) => describe(settings, tenant, bytes)).sort(
      (a, b) => b.used_bytes - a.used_bytes,
    ),
  }
}

function describe(settings: TenantSettings, tenant: string, bytes: number): TenantUsage {
  const { quota, rate } = limitsOf(settings, tenant)
  return { tenant, used_bytes: bytes, quota_bytes: quota?.bytes, rate: rate?.toJSON() }
}
