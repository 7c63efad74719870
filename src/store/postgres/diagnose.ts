import { formatDuration, HOUR_MS } from '../../base/units.js'
import type { Finding } from '../contract.js'
import { fail, ok, warn } from '../finding.js'
import type { Database } from './database.js'

/** Sweeps run far more often than this wherever a gateway is up. */
const SWEEP_LAG_MS = HOUR_MS

const FACTS = `select
  array(select name from pg_settings where name in ('fsync', 'full_page_writes') and setting = 'off') as unsafe,
  current_setting('is_superuser')::boolean and current_setting('neon.timeline_id', true) is null
    and not exists(select from pg_settings where name in ('fsync', 'full_page_writes') and source = 'command line')
    as alterable,
  current_setting('autovacuum')::boolean as autovacuum,
  (select count(*) from pg_stat_replication)::integer as standbys,
  current_setting('synchronous_standby_names') <> '' as synchronous,
  (select count(*) from pg_trigger where tgrelid = 'onceward.audit'::regclass and tgenabled in ('O', 'A')
    and tgname in ('append_only', 'retained')) = 2 as guarded,
  pg_size_pretty(pg_total_relation_size('onceward.audit')) as audit_size,
  coalesce(onceward.now_ms() - (select min(expires_ms) from onceward.heads), 0) > ${SWEEP_LAG_MS} as unswept`

interface Facts {
  readonly unsafe: string[]
  /** Whether this role can change those settings with ALTER SYSTEM. On a managed server it cannot. */
  readonly alterable: boolean
  readonly autovacuum: boolean
  readonly standbys: number
  readonly synchronous: boolean
  readonly guarded: boolean
  readonly audit_size: string
  readonly unswept: boolean
}

export async function diagnosePostgres(database: Database, auditMs: number): Promise<Finding[]> {
  const [facts] = (await database.query<Facts>(FACTS)) as [Facts]
  return [persistence(facts), replicas(facts), space(facts), audit(facts, auditMs)]
}

function persistence({ unsafe, alterable }: Facts): Finding {
  const check = 'persistence'
  if (unsafe.length === 0) return ok(check, 'every write is on disk before it is acknowledged')
  if (!alterable) {
    return warn(
      check,
      `with ${unsafe.join(' and ')} off, a power cut can lose claimed keys unless the storage beneath makes commits durable`,
      "On a managed service, check that the provider's storage does so, as Neon's does. On your own server, turn the settings on.",
    )
  }
  return fail(
    check,
    `with ${unsafe.join(' and ')} off, a power cut can lose claimed keys`,
    `Run ${unsafe.map((name) => `ALTER SYSTEM SET ${name} = on;`).join(' ')} SELECT pg_reload_conf();`,
  )
}

function replicas({ standbys, synchronous }: Facts): Finding {
  const check = 'replicas'
  if (synchronous && standbys === 0) {
    return fail(
      check,
      'writes wait for a synchronous standby, and none is connected',
      'Start the standby that synchronous_standby_names names.',
    )
  }
  if (synchronous) return ok(check, 'a synchronous standby acknowledges every write')
  if (standbys === 0) return ok(check, 'no standby: the store is as available as this one server')
  return warn(
    check,
    'replication is asynchronous, so a failover can forget claimed keys',
    'List every standby that may be promoted in synchronous_standby_names.',
  )
}

function space({ autovacuum, unswept }: Facts): Finding {
  const check = 'space'
  if (!autovacuum) {
    return warn(
      check,
      'autovacuum is off, so the space of expired records is never reused',
      'Run ALTER SYSTEM SET autovacuum = on; SELECT pg_reload_conf();',
    )
  }
  if (!unswept) return ok(check, 'expired records are swept and vacuumed')
  return warn(
    check,
    `records that expired over ${formatDuration(SWEEP_LAG_MS)} ago still take up space`,
    'Keep a gateway running, which sweeps them, and look in its log for store errors.',
  )
}

function audit({ guarded, audit_size: size }: Facts, auditMs: number): Finding {
  const check = 'audit'
  if (!guarded) {
    return fail(
      check,
      'the triggers that keep onceward.audit append-only are disabled or gone',
      'Run ALTER TABLE onceward.audit ENABLE TRIGGER USER; or restore them from a backup.',
    )
  }
  const kept = Number.isFinite(auditMs) ? `for ${formatDuration(auditMs)}` : 'for good'
  return ok(check, `onceward.audit holds ${size}; ${auditMs ? `new rows are kept ${kept}` : 'no rows are added'}`)
}
