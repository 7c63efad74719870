import {
  AFTER_NAMES,
  type Batching,
  type Change,
  type Described,
  type Finding,
  type Found,
  type Read,
  type Scanned,
  type Store,
  type StoreOptions,
  type Swapped,
} from '../contract.js'
import { swapInRounds } from '../rounds.js'
import { describeRecords } from './copying.js'
import { type Database, sqlStateOf, WritesStalled } from './database.js'
import { diagnosePostgres } from './diagnose.js'
import type { PostgresSettings, SwapSettings } from './settings.js'
import { swapDistinct } from './swap.js'

const READ = { name: 'read', text: 'select * from onceward.read($1, $2, $3)' }
const SWEEP_ROWS = 2000
const SCAN_ROWS = 1000
const SCAN_BYTES = 4 * 1024 * 1024
/** The server is read-only, or its disk is full. The statement was rolled back. */
const CANNOT_WRITE = ['25006', '53100']

/** `read` and `scan` give these columns, after one that says which record it is. */
interface Row {
  readonly head_stamp: string
  readonly bytes: Buffer | null
  readonly age_ms: number
}

export class PostgresStore implements Store {
  readonly name: string
  // A call costs the server as much as a dozen rows, so few large batches beat many small ones.
  readonly batching: Batching = { flushAt: 32, maxCalls: 256, maxInFlight: 2 }
  readonly #database: Database
  readonly #settings: SwapSettings
  readonly #prefix: string

  constructor(database: Database, { name, auditMs }: PostgresSettings, { namespace, timeoutMs }: StoreOptions) {
    this.name = name
    this.#database = database
    this.#settings = { namespace, timeoutMs, auditMs }
    this.#prefix = `${namespace}/`
  }

  /** For writes that go through an app's own connection. */
  get access(): { readonly database: Database; readonly settings: SwapSettings } {
    return { database: this.#database, settings: this.#settings }
  }

  async read(reads: readonly Read[]): Promise<(Found | undefined)[]> {
    const wanted = reads.flatMap(({ id, parts = [] }) => [null, ...parts].map((name) => ({ id, name })))
    const rows = await this.#database.query<Row & { wanted: number }>(READ, [
      this.#settings.namespace,
      wanted.map(({ id }) => id),
      wanted.map(({ name }) => name),
    ])
    const found = new Map(rows.map((row) => [row.wanted, row]))
    let number = 0
    return reads.map(({ parts: names = [] }) => {
      const head = found.get(++number)
      const parts = names.map(() => found.get(++number)?.bytes ?? undefined)
      return head && { stamp: head.head_stamp, value: head.bytes as Buffer, ageMs: head.age_ms, parts }
    })
  }

  swap(changes: readonly Change[]): Promise<(Swapped | Error)[]> {
    return swapInRounds(changes, (distinct) =>
      swapDistinct(this.#database, this.#settings, distinct).catch((error: Error) =>
        this.#answerByReading(distinct, error),
      ),
    )
  }

  async due(list: string, limit: number): Promise<string[]> {
    const rows = await this.#database.query<{ key: string }>('select onceward.due($1, $2) as key', [
      this.#prefix + list,
      limit,
    ])
    return rows.map(({ key }) => key.slice(this.#prefix.length))
  }

  async *scan(prefix: string): AsyncIterable<Scanned[]> {
    const first = this.#prefix + prefix
    for (let from = first; ; ) {
      const rows = await this.#database.query<Row & { head_key: string }>(
        'select * from onceward.scan($1, $2, $3, $4)',
        [from, first + AFTER_NAMES, SCAN_ROWS, SCAN_BYTES],
      )
      const last = rows.at(-1)
      if (!last) return
      const page = rows.flatMap(({ head_key: key, head_stamp: stamp, bytes: value, age_ms: ageMs }) =>
        value ? [{ id: key.slice(this.#prefix.length), stamp, value, ageMs }] : [],
      )
      if (page.length > 0) yield page
      // A space sorts before every visible character.
      from = `${last.head_key} `
    }
  }

  describe(ids: readonly string[]): Promise<(Described | undefined)[]> {
    return describeRecords(this.#database, this.#prefix, ids)
  }

  async sweep(): Promise<boolean> {
    const [row] = await this.#database.write<{ more: boolean }>('select onceward.sweep($1) as more', [SWEEP_ROWS])
    return row?.more === true
  }

  async now(): Promise<number> {
    const [row] = await this.#database.query<{ now_ms: string }>('select onceward.now_ms()')
    return Number(row?.now_ms)
  }

  diagnose(): Promise<Finding[]> {
    return diagnosePostgres(this.#database, this.#settings.auditMs)
  }

  close(): Promise<void> {
    return this.#database.close()
  }

  /** While the server takes no writes, a change that would only meet a conflict is still answered, so replays go on. */
  async #answerByReading(changes: readonly Change[], error: Error): Promise<(Swapped | Error)[]> {
    if (!(error instanceof WritesStalled || CANNOT_WRITE.includes(sqlStateOf(error) ?? ''))) throw error
    const heads = await this.read(changes.map(({ id }) => ({ id })))
    // A standby lags, so a head that it shows proves nothing about a change that expects a later one.
    return heads.map((head, index) =>
      head && changes[index]?.expect === undefined ? { kind: 'conflict', head } : error,
    )
  }
}
