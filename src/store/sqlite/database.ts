import { accessSync } from 'node:fs'
import { bufferOf } from '../../base/bytes.js'
import { type DriverConnection, type DriverStatement, loadDriver, type OpenOptions, type Written } from './driver.js'

/** `node:sqlite` binds an empty buffer that has no memory behind it as NULL. This one has some. */
const EMPTY_BLOB = Buffer.alloc(1).subarray(0, 0)

/** A prepared statement. Each row is an array of its columns, with blobs as Buffers. */
export class Statement<Values extends unknown[], Row extends unknown[] = never> {
  readonly #statement: DriverStatement

  constructor(statement: DriverStatement) {
    this.#statement = statement
  }

  get(...values: Values): Row | undefined {
    const row = this.#statement.get(...values) as Row | undefined
    return row && withBuffers(row)
  }

  *iterate(...values: Values): Generator<Row> {
    for (const row of this.#statement.iterate(...values)) yield withBuffers(row as Row)
  }

  run(...values: Values): Written {
    return this.#statement.run(
      ...values.map((value) => (Buffer.isBuffer(value) && value.length === 0 ? EMPTY_BLOB : value)),
    )
  }
}

function withBuffers<Row extends unknown[]>(row: Row): Row {
  for (let at = 0; at < row.length; at++) {
    const column = row[at]
    if (column instanceof Uint8Array && !Buffer.isBuffer(column)) row[at] = bufferOf(column)
  }
  return row
}

/** One connection to a SQLite file, which behaves the same with either driver. */
export class Database {
  readonly path: string
  readonly #connection: DriverConnection
  readonly #begin: Record<'DEFERRED' | 'IMMEDIATE', DriverStatement>
  readonly #commit: DriverStatement
  #closed = false

  private constructor(path: string, connection: DriverConnection) {
    this.path = path
    this.#connection = connection
    this.#begin = { DEFERRED: connection.prepare('BEGIN'), IMMEDIATE: connection.prepare('BEGIN IMMEDIATE') }
    this.#commit = connection.prepare('COMMIT')
  }

  /** The file must exist. By default the connection may write, and never waits for a lock. */
  static async open(path: string, { readOnly = false, timeout = 0 }: Partial<OpenOptions> = {}): Promise<Database> {
    const driver = await loadDriver()
    accessSync(path)
    return new Database(path, driver(path, { readOnly, timeout }))
  }

  exec(sql: string): this {
    this.#connection.exec(sql)
    return this
  }

  prepare<Values extends unknown[], Row extends unknown[] = never>(sql: string): Statement<Values, Row> {
    return new Statement(this.#connection.prepare(sql))
  }

  /** The first column of the pragma's first row. */
  pragma(text: string): unknown {
    return this.prepare<[], unknown[]>(`PRAGMA ${text}`).get()?.[0]
  }

  /** Commits what `work` does, or rolls it back when it throws. `IMMEDIATE` takes the write lock first. */
  transaction<Result>(mode: 'DEFERRED' | 'IMMEDIATE', work: () => Result): Result {
    this.#begin[mode].run()
    try {
      const result = work()
      this.#commit.run()
      return result
    } catch (error) {
      try {
        this.exec('ROLLBACK')
      } catch {
        // After some failures, such as a full disk, SQLite has rolled back by itself.
      }
      throw error
    }
  }

  close(): void {
    if (!this.#closed) this.#connection.close()
    this.#closed = true
  }
}
