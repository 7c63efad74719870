import { ConfigError } from '../../errors.js'

/** Earlier releases can damage a database when two connections write and checkpoint at once (the "WAL-reset" bug). */
const MIN_SQLITE_VERSION = '3.51.3'

export interface Written {
  readonly changes: number | bigint
  readonly lastInsertRowid: number | bigint
}

/** The part of a statement that `node:sqlite` and better-sqlite3 share. Rows are arrays of columns. */
export interface DriverStatement {
  get(...values: unknown[]): unknown
  iterate(...values: unknown[]): Iterable<unknown>
  run(...values: unknown[]): Written
}

export interface DriverConnection {
  exec(sql: string): void
  prepare(sql: string): DriverStatement
  close(): void
}

export interface OpenOptions {
  readonly readOnly: boolean
  /** How long a statement blocks on another connection's lock, in milliseconds. */
  readonly timeout: number
}

export type Driver = (path: string, options: OpenOptions) => DriverConnection

interface NodeSqlite {
  readonly DatabaseSync: new (path: string, options: OpenOptions) => DriverConnection
}

let loaded: Promise<Driver> | undefined

/** Node's own SQLite where it is fit, since that needs no install script, and otherwise better-sqlite3. */
export function loadDriver(): Promise<Driver> {
  loaded ??= Promise.resolve(builtInDriver() ?? packagedDriver())
  return loaded
}

function builtInDriver(): Driver | undefined {
  const sqlite = withoutWarnings(() => process.getBuiltinModule('node:sqlite')) as NodeSqlite | undefined
  if (!sqlite) return undefined
  const driver = (path: string, options: OpenOptions): DriverConnection => {
    const db = new sqlite.DatabaseSync(path, options)
    const prepare = (sql: string): DriverStatement => {
      const statement = db.prepare(sql) as DriverStatement & { setReturnArrays?(on: boolean): void }
      statement.setReturnArrays?.(true)
      return statement
    }
    return { prepare, exec: (sql: string): void => db.exec(sql), close: (): void => db.close() }
  }
  // Node may be linked against the system's SQLite, so `process.versions` does not tell.
  const trial = driver(':memory:', { readOnly: false, timeout: 0 })
  const row = trial.prepare('SELECT sqlite_version()').get()
  trial.close()
  const fit = Array.isArray(row) && isAtLeast(row[0], MIN_SQLITE_VERSION)
  return fit ? driver : undefined
}

async function packagedDriver(): Promise<Driver> {
  try {
    const { default: Sqlite } = await import('better-sqlite3')
    // Its binary is loaded with the first database.
    new Sqlite(':memory:').close()
    return (path: string, { readOnly, timeout }: OpenOptions): DriverConnection => {
      const db = new Sqlite(path, { readonly: readOnly, timeout })
      const prepare = (sql: string): DriverStatement => {
        const statement = db.prepare(sql)
        return statement.reader ? statement.raw() : statement
      }
      return { prepare, exec: (sql: string): void => void db.exec(sql), close: (): void => void db.close() }
    }
  } catch {
    throw new ConfigError(
      `Node ${process.versions.node} has no SQLite ${MIN_SQLITE_VERSION} or later, and better-sqlite3 is not built for it. ` +
        'Use the latest Node 22 or 24, or run `npm install better-sqlite3@12 && npm rebuild better-sqlite3 --ignore-scripts=false` (with pnpm: `pnpm approve-builds`).',
    )
  }
}

function isAtLeast(version: string, least: string): boolean {
  const [found, wanted] = [version, least].map((text) =>
    text.split('.').reduce((sum, part) => sum * 1000 + Number(part), 0),
  )
  return (found as number) >= (wanted as number)
}

/** Node 22 calls its SQLite experimental on standard error, which users can do nothing about. */
function withoutWarnings<Result>(load: () => Result): Result {
  const { emitWarning } = process
  const ignore = (): void => {}
  process.emitWarning = ignore
  try {
    return load()
  } finally {
    process.emitWarning = emitWarning
  }
}
