import { APPLIED, type Change, type Swapped } from '../contract.js'
import type { Database, Sql } from './database.js'
import { lockIdOf } from './lock.js'
import type { SwapSettings } from './settings.js'

const KEY = `($1 || '/' || $2)`
const NOW = 'onceward.now_ms()'
const COLUMNS = 'stamp, value, written_ms, expires_ms, list, due_ms'
const VALUES = `$4, $5, ${NOW}, ${NOW} + $6, $1 || '/' || $7, ${NOW} + $8`
/** It takes the routine's lock and settings. The settings end with the transaction. */
const MAY_WRITE = `pg_try_advisory_xact_lock_shared(${lockIdOf(KEY)}) and concat(set_config('lock_timeout', $9, true),
  case when current_setting('synchronous_commit') in ('off', 'local') then set_config('synchronous_commit', 'on', true) end) <> ''`

/** Out: a row with no stamp if the change was written, or else the live head, if that is not the expected one. */
function statement(name: string, write: string): Sql {
  const text = `with written as (${write} returning 1), audited as (
      insert into onceward.audit (at, keep_until, namespace, id, label, stamp)
      select clock_timestamp(), coalesce(now() + $11::float8 * interval '1 millisecond', 'infinity'), $1, $2, $10, $4
      from written where $10::text is not null)
    select null as stamp, null as value, null as age_ms from written union all
    select stamp, value, greatest(0, ${NOW} - written_ms)::float8 from onceward.heads
    where key = ${KEY} and stamp is distinct from $3 and expires_ms - ${NOW} > 0 and not exists (select from written)`
  return { name, text }
}

const CREATE = statement(
  'create',
  `insert into onceward.heads (key, ${COLUMNS}) select ${KEY}, ${VALUES} where ${MAY_WRITE} on conflict do nothing`,
)
const REPLACE = statement(
  'replace',
  `update onceward.heads set (${COLUMNS}) = (${VALUES})
    where key = ${KEY} and stamp = $3 and expires_ms - ${NOW} > 0 and ${MAY_WRITE}`,
)

interface Row {
  readonly stamp: string | null
  readonly value: Buffer
  readonly age_ms: number
}

/**
 * A change that travels alone and touches only a head, which is most changes while traffic is light. One plain statement
 * costs the server half as much as the routine. Resolves to `undefined` when the routine must decide.
 */
export async function swapAlone(
  database: Database,
  { namespace, timeoutMs, auditMs }: SwapSettings,
  { id, expect, stamp, value, ttlMs, clear, drop, put, list, dueInMs, label, ageMs }: Change,
): Promise<Swapped | undefined> {
  if (!value || clear || drop?.length || put?.length || ageMs !== undefined || expect === stamp) return undefined
  const due = list === undefined || dueInMs === undefined ? null : Math.ceil(dueInMs)
  const audit = [auditMs > 0 ? label : null, Number.isFinite(auditMs) ? auditMs : null]
  const values = [namespace, id, expect, stamp, value, ttlMs, list, due, Math.ceil(timeoutMs), ...audit]
  const [row] = await database.write<Row>(expect === undefined ? CREATE : REPLACE, values)
  if (!row) return undefined
  return row.stamp === null
    ? APPLIED
    : { kind: 'conflict', head: { stamp: row.stamp, value: row.value, ageMs: row.age_ms } }
}
