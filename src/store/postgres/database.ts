import pg from 'pg'
import { messageOf } from '../../errors.js'
import type { StoreOptions } from '../contract.js'
import { newStamp } from '../stamp.js'
import { OverdueConnections } from './overdue.js'

/** Batches of reads and of swaps under way, and a few for due lists, scans and sweeps. A tenth checks on overdue ones. */
const MAX_CONNECTIONS = 9
/** With this many statements overdue no further write is sent, so that connections remain for reads. */
const MAX_OVERDUE = 4
const IDLE_CONNECTION_MS = 60_000
/** Seen only where the server's default isolation is above read committed. The statement was rolled back. */
const SERIALIZATION_FAILURE = '40001'

/**
 * A pooler makes up the process id that it tells its client, so this gives a row only on a direct connection. A prepared
 * plan may date from when the tables were empty, and must still use their indexes.
 */
const IF_DIRECT = `select set_config('plan_cache_mode', 'force_generic_plan', false),
  set_config('enable_seqscan', 'off', false), set_config('jit', 'off', false) where pg_backend_pid() = $1`

/** With a name, a statement is planned once on each direct connection. */
export type Sql = string | { readonly name: string; readonly text: string }
export type Query = <Row>(sql: Sql, values?: unknown[]) => Promise<Row[]>

interface Session {
  /** The comment that starts the connection's statements. */
  readonly tag: string
  /** Whether no pooler stands between, once that is known. */
  direct?: boolean
}

/** A write that was not sent, because earlier ones are still unanswered. */
export class WritesStalled extends Error {
  override readonly name: string = 'WritesStalled'
}

export function sqlStateOf(error: unknown): string | undefined {
  return error instanceof pg.DatabaseError ? error.code : undefined
}

/** The driver's own promise keeps each statement's values alive until a full garbage collection, which costs 5%. */
function send(client: pg.PoolClient, statement: pg.QueryConfig, values: unknown[]): Promise<pg.QueryResult> {
  return new Promise((resolve, reject) =>
    client.query({ values, ...statement }, (error, result) => (error ? reject(error) : resolve(result))),
  )
}

/** The store's connections. Through a pooler they carry no session state and no named statement. */
export class Database {
  readonly #pool: pg.Pool
  readonly #overdue: OverdueConnections
  readonly #timeoutMs: number
  readonly #sessions = new WeakMap<pg.PoolClient, Session>()
  #closed: Promise<void> | undefined

  constructor(url: string, { timeoutMs, warn }: StoreOptions) {
    this.#timeoutMs = timeoutMs
    const config = { connectionString: url, fallback_application_name: 'onceward', connectionTimeoutMillis: timeoutMs }
    this.#overdue = new OverdueConnections({ ...config, query_timeout: timeoutMs })
    this.#pool = new pg.Pool({
      ...config,
      max: MAX_CONNECTIONS,
      idleTimeoutMillis: IDLE_CONNECTION_MS,
      keepAlive: true,
      allowExitOnIdle: true,
    })
    this.#pool.on('error', (error) => warn(`lost a connection to Postgres: ${messageOf(error)}`))
    // The pool listens only to idle clients. A busy one reports through its query, and also emits.
    this.#pool.on('connect', (client) => client.on('error', () => undefined))
  }

  /** One statement, which is its own transaction. */
  query<Row>(sql: Sql, values?: unknown[]): Promise<Row[]> {
    return this.connected(async (query) => {
      for (;;) {
        try {
          return await query<Row>(sql, values)
        } catch (error) {
          if (sqlStateOf(error) !== SERIALIZATION_FAILURE) throw error
        }
      }
    })
  }

  /** As `query`, for a statement that writes and so may wait for a standby. */
  async write<Row>(sql: Sql, values?: unknown[]): Promise<Row[]> {
    if (this.#overdue.size < MAX_OVERDUE) return this.query(sql, values)
    throw new WritesStalled('Postgres has not finished earlier writes. Check its synchronous standby and its disk')
  }

  /** Runs `work` on one connection, all within the timeout. */
  async connected<Result>(work: (query: Query) => Promise<Result>): Promise<Result> {
    const deadline = performance.now() + this.#timeoutMs
    const client = await this.#pool.connect()
    const session = this.#sessions.get(client) ?? { tag: `/* onceward ${newStamp()} */` }
    this.#sessions.set(client, session)
    let running: Promise<pg.QueryResult> | undefined
    let timer: NodeJS.Timeout | undefined
    const query = <Row>(sql: Sql, values: unknown[] = []): Promise<Row[]> =>
      new Promise((resolve, reject) => {
        const late = (): void => reject(new Error(`Postgres did not answer within ${this.#timeoutMs} ms`))
        const leftMs = Math.ceil(deadline - performance.now())
        if (leftMs <= 0) return late()
        timer = setTimeout(late, leftMs)
        const text = session.tag + (typeof sql === 'string' ? sql : sql.text)
        const statement = typeof sql !== 'string' && session.direct ? { name: sql.name, text } : { text }
        running = send(client, statement, values).finally(() => {
          running = undefined
          clearTimeout(timer)
        })
        running.then(({ rows }) => resolve(rows), reject)
      })
    try {
      session.direct ??= (await query(IF_DIRECT, [Reflect.get(client, 'processID')])).length > 0
      const result = await work(query)
      client.release()
      return result
    } catch (error) {
      // After a failure the connection may be mid-transaction, or attached to a demoted primary, so it is not reused.
      if (running) this.#overdue.hold(session.tag, client, running)
      else client.release(true)
      throw error
    }
  }

  close(): Promise<void> {
    this.#overdue.close()
    this.#closed ??= this.#pool.end()
    return this.#closed
  }
}
