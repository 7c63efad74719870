import { type Clock, sleep } from '../../base/async/clock.js'
import { causesOf } from '../../engine/doubt.js'
import { ConfigError } from '../../errors.js'
import { newStamp } from '../../store/stamp.js'
import type { Row } from './statements.js'
import type { ClientPool, PooledClient, Queryable } from './types.js'

/** Each key holds a lock until its transaction ends, and a default server has room for about 8,000 locks in all. */
const MAX_KEYS_PER_TRANSACTION = 2000
const POLL_MS = { first: 2, most: 200 }
const NO_TRANSACTION = '25P01'
const NO_SAVEPOINT = '3B001'
/** `lock_timeout` or `statement_timeout` ended a wait. */
const TIMED_OUT = ['55P03', '57014']

/** Work on a connection that is kept or undone as one. A method's row is the first one of its last statement. */
export interface Scope {
  readonly client: unknown
  /** Whether `begin` sees what others have committed since the last one, at every isolation level. */
  readonly seesNewCommits: boolean
  begin(statements: readonly string[]): Promise<Row | undefined>
  /** Runs the last statements, and keeps the work. It refuses if the work has ended the transaction itself. */
  keep(statements: readonly string[]): Promise<void>
  /** Runs a last statement, if given, and undoes the work. It does nothing when no work has begun. */
  undo(statement?: string): Promise<Row | undefined>
  /** Waits for another transaction to end, or a part of `atMostMs`. `statement` would block until then. */
  wait(statement: string, atMostMs: number): Promise<void>
}

/** The SQLSTATE of an error, also where a query builder has wrapped it. */
export function sqlStateIn(error: unknown): string | undefined {
  const codes = causesOf(error).map((link) => (link as { code?: unknown } | undefined)?.code)
  return codes.find((code): code is string => typeof code === 'string' && /^(?!E)[\dA-Z]{5}$/.test(code))
}

export async function firstRow(client: Queryable, statement: string): Promise<Row | undefined> {
  const result = await client.query(statement, [])
  const rows = Array.isArray(result) ? result : (result as { rows?: unknown } | undefined)?.rows
  if (Array.isArray(rows)) return rows[0]
  throw new ConfigError("The client's query(text, values) must resolve to { rows }, or to an array of rows.")
}

/** The savepoint that was set before the claim is gone only if the claim's transaction has ended. */
function explainEnded(cause: unknown): never {
  if (![NO_TRANSACTION, NO_SAVEPOINT].includes(sqlStateIn(cause) ?? '')) throw cause
  const message =
    'The function of once.transaction must not commit or roll back. If it has committed, its key is in doubt.'
  throw new ConfigError(message, { cause })
}

/** A connection that breaks reports that through its query, and also emits, which would end the process. */
function ignore(): void {}

/** A transaction of its own, on a connection from the app's pool. */
export class PoolScope implements Scope {
  readonly seesNewCommits = true
  client: PooledClient | undefined
  readonly #pool: ClientPool<PooledClient>
  readonly #begin: string
  readonly #clock: Clock
  #pollMs: number = POLL_MS.first

  constructor(pool: ClientPool<PooledClient>, isolation: string | undefined, clock: Clock) {
    this.#pool = pool
    this.#begin = isolation ? `begin isolation level ${isolation}` : 'begin'
    this.#clock = clock
  }

  async begin(statements: readonly string[]): Promise<Row | undefined> {
    this.client = await this.#pool.connect()
    this.client.on('error', ignore)
    return this.#send([this.#begin, 'savepoint onceward', ...statements], -1)
  }

  async keep(statements: readonly string[]): Promise<void> {
    await this.#send(['release onceward', ...statements, 'commit'], 0).catch(explainEnded)
    this.#release(false)
  }

  async undo(statement?: string): Promise<Row | undefined> {
    if (!this.client) return undefined
    try {
      const row = await this.#send(statement ? [statement, 'rollback'] : ['rollback'], 0)
      this.#release(false)
      return row
    } catch (error) {
      this.#release(true)
      throw error
    }
  }

  /** It holds no connection meanwhile, so that a crowd of duplicates cannot use up the pool. */
  async wait(_statement: string, atMostMs: number): Promise<void> {
    await sleep(this.#clock, Math.min(this.#pollMs, atMostMs))
    this.#pollMs = Math.min(2 * this.#pollMs, POLL_MS.most)
  }

  async #send(statements: readonly string[], wanted: number): Promise<Row | undefined> {
    const results = [await this.client?.query(statements.join(';'))].flat() as { rows: Row[] }[]
    return results.at(wanted)?.rows[0]
  }

  #release(destroy: boolean): void {
    if (!destroy) this.client?.off('error', ignore)
    this.client?.release(destroy)
    this.client = undefined
  }
}

/** A savepoint in the caller's open transaction. Undoing it also gives up the lock on the key. */
export class SavepointScope implements Scope {
  readonly seesNewCommits = false
  readonly client: Queryable
  readonly #name = `savepoint "onceward ${newStamp()}"`
  #open = false

  constructor(client: Queryable) {
    this.client = client
  }

  async begin(statements: readonly string[]): Promise<Row | undefined> {
    await this.#save()
    const counted = await firstRow(
      this.client,
      `select set_config('onceward.keys', (1 + ('0' || coalesce(current_setting('onceward.keys', true), ''))::int)::text, true) as keys`,
    )
    if (Number(counted?.keys) > MAX_KEYS_PER_TRANSACTION) {
      throw new ConfigError(`One transaction can hold ${MAX_KEYS_PER_TRANSACTION} keys. Commit, and begin another.`)
    }
    return this.#send(statements)
  }

  async keep(statements: readonly string[]): Promise<void> {
    await this.#send([`release ${this.#name}`]).catch(explainEnded)
    this.#open = false
    await this.#send(statements)
  }

  async undo(statement?: string): Promise<Row | undefined> {
    if (!this.#open) return undefined
    const row = statement ? await firstRow(this.client, statement) : undefined
    this.#open = false
    await this.client.query(`rollback to ${this.#name}`, [])
    await this.client.query(`release ${this.#name}`, [])
    return row
  }

  /** It waits in the server, which can then find two transactions that wait for each other. */
  async wait(statement: string, atMostMs: number): Promise<void> {
    await this.#save()
    try {
      await this.client.query(`set local lock_timeout = ${Math.ceil(atMostMs)}`, [])
      await this.client.query(statement, [])
    } catch (error) {
      if (!TIMED_OUT.includes(sqlStateIn(error) ?? '')) throw error
    } finally {
      await this.undo()
    }
  }

  async #send(statements: readonly string[]): Promise<Row | undefined> {
    let row: Row | undefined
    for (const statement of statements) row = await firstRow(this.client, statement)
    return row
  }

  async #save(): Promise<void> {
    try {
      await this.client.query(this.#name, [])
      this.#open = true
    } catch (cause) {
      if (sqlStateIn(cause) !== NO_TRANSACTION) throw cause
      const remedy = 'Run BEGIN on it first, or pass a pg Pool. Nothing was run.'
      throw new ConfigError(`The connection given to transaction is in no transaction. ${remedy}`, { cause })
    }
  }
}
