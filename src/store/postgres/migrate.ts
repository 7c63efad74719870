import { checkFormat, FormatError } from '../../errors.js'
import type { Database, Query } from './database.js'
import { ROUTINES } from './routines.js'
import { SWAP } from './swap-routine.js'
import { TABLES } from './tables.js'

/**
 * Step N takes the tables from format N to N + 1, and a released step never changes. The routines hold no data: any
 * migration installs this build's, so a change to them alone is an empty step.
 */
const MIGRATIONS: readonly string[] = [`${TABLES} insert into onceward.format values (1);`, '']

/** Brings the schema up to date. When it already is, this needs no right to create anything. */
export function migrate(database: Database, timeoutMs: number): Promise<void> {
  return database.connected(async (query) => {
    if ((await formatOf(query)) === MIGRATIONS.length) return
    // Read committed, to see the work of whoever held the lock before. A paused holder is cut off.
    await query(`begin isolation level read committed;
      set local idle_in_transaction_session_timeout = ${Math.ceil(timeoutMs)};
      select pg_advisory_xact_lock(hashtext('onceward'), hashtext('migrate'))`)
    const steps = MIGRATIONS.slice(await formatOf(query))
    // `if not exists` would ask for rights on the database even where an administrator made the schema.
    const schemas = await query(`select from pg_namespace where nspname = 'onceward'`)
    if (schemas.length === 0) await query('create schema onceward')
    const version = `update onceward.format set version = ${MIGRATIONS.length};`
    await query(`${steps.length > 0 ? steps.join('') + ROUTINES + SWAP + version : ''} commit`)
  })
}

async function formatOf(query: Query): Promise<number> {
  const tables = await query(`select from pg_tables where schemaname = 'onceward' and tablename = 'format'`)
  if (tables.length === 0) return 0
  const [row] = await query<{ version: number }>('select version from onceward.format')
  if (!row) throw new FormatError('the Postgres table onceward.format is empty. Restore it from a backup.')
  checkFormat('the Postgres schema "onceward"', row.version, MIGRATIONS.length)
  return row.version
}
