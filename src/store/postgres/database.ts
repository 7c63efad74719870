import pg from 'pg'
import { messageOf } from '../../errors.js'
import type { StoreOptions } from '../contract.js'

/** Batches of reads and of swaps under way, and a few for due lists, scans and sweeps. */
const MAX_CONNECTIONS = 10
const IDLE_CONNECTION_MS = 60_000
/** Seen only where the server's default isolation is above read committed. The statement was rolled back. */
const SERIALIZATION_FAILURE = '40001'

export type Query = <Row>(text: string, values?: unknown[]) => Promise<Row[]>

export function sqlStateOf(error: unknown): string | undefined {
  return error instanceof pg.DatabaseError ? error.code : undefined
}

/** Connections that carry no session state and no named statement, so that a transaction pooler may stand between. */
export class Database {
  readonly #pool: pg.Pool
  readonly #timeoutMs: number
  #closed: Promise<void> | undefined

  constructor(url: string, { timeoutMs, warn }: StoreOptions) {
    this.#timeoutMs = timeoutMs
    this.#pool = new pg.Pool({
      connectionString: url,
      fallback_application_name: 'onceward',
      max: MAX_CONNECTIONS,
      connectionTimeoutMillis: timeoutMs,
      idleTimeoutMillis: IDLE_CONNECTION_MS,
      keepAlive: true,
      allowExitOnIdle: true,
    })
    this.#pool.on('error', (error) => warn(`lost a connection to Postgres: ${messageOf(error)}`))
    // The pool listens only to idle clients. A busy one reports through its query, and also emits.
    this.#pool.on('connect', (client) => client.on('error', () => undefined))
  }

  /** One statement, which is its own transaction. */
  query<Row>(text: string, values?: unknown[]): Promise<Row[]> {
    return this.connected(async (query) => {
      for (;;) {
        try {
          return await query<Row>(text, values)
        } catch (error) {
          if (sqlStateOf(error) !== SERIALIZATION_FAILURE) throw error
        }
      }
    })
  }

  /** Runs `work` on one connection, all within the timeout. */
  async connected<Result>(work: (query: Query) => Promise<Result>): Promise<Result> {
    const deadline = performance.now() + this.#timeoutMs
    const client = await this.#pool.connect()
    let failed = true
    try {
      const result = await work(async <Row>(text: string, values: unknown[] = []): Promise<Row[]> => {
        const leftMs = Math.ceil(deadline - performance.now())
        if (leftMs <= 0) throw new Error(`Postgres did not answer within ${this.#timeoutMs} ms`)
        const config = { text, values, query_timeout: leftMs }
        return (await client.query(config)).rows
      })
      failed = false
      return result
    } finally {
      // After a failure it may be mid-transaction, or attached to a demoted primary: it is closed.
      client.release(failed)
    }
  }

  close(): Promise<void> {
    this.#closed ??= this.#pool.end()
    return this.#closed
  }
}
