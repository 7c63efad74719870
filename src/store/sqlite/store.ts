import { setImmediate as nextTurn } from 'node:timers/promises'
import type {
  Batching,
  Change,
  Described,
  Finding,
  Found,
  Read,
  Scanned,
  Store,
  StoreOptions,
  Swapped,
} from '../contract.js'
import type { Database } from './database.js'
import { diagnoseFile } from './diagnose.js'
import { explain, steadyNow, whenUnlocked } from './faults.js'
import { Queries, type ScanPage } from './queries.js'
import type { Writer } from './writer.js'

/** Reads run here, since with a write-ahead log they wait for no writer. Writes run on their own thread. */
export class SqliteStore implements Store {
  readonly name: string
  readonly batching: Batching = {
    flushAt: 32,
    maxCalls: 256,
    maxInFlight: 4,
  }
  readonly #db: Database
  readonly #queries: Queries
  readonly #writer: Writer
  readonly #timeoutMs: number

  constructor(db: Database, writer: Writer, { namespace, timeoutMs }: StoreOptions) {
    this.name = `sqlite:${db.path}`
    this.#db = db
    this.#queries = new Queries(db, namespace)
    this.#writer = writer
    this.#timeoutMs = timeoutMs
  }

  read(reads: readonly Read[]): Promise<(Found | undefined)[]> {
    return this.#inSnapshot((now) => reads.map((read) => this.#queries.read(read, now)))
  }

  async swap(changes: readonly Change[]): Promise<Swapped[]> {
    // A change that expects a stamp nearly always has to be written, so it goes straight to the writer.
    const answers = changes[0]?.expect === undefined ? this.#answerUnwritten(changes) : []
    if (answers.length === changes.length) return answers
    return answers.concat(await this.#writer.swap(changes.slice(answers.length)))
  }

  due(list: string, limit: number): Promise<string[]> {
    return this.#inSnapshot((now) => this.#queries.due(list, limit, now))
  }

  /** Each page is a snapshot of its own: one that stayed open would keep the log from being reused. */
  async *scan(prefix: string): AsyncIterable<Scanned[]> {
    for (let from: string | undefined = prefix; from !== undefined; await nextTurn()) {
      const start: string = from
      const page: ScanPage = await this.#inSnapshot((now) => this.#queries.page(prefix, start, now))
      if (page.records.length > 0) yield page.records
      from = page.next
    }
  }

  describe(ids: readonly string[]): Promise<(Described | undefined)[]> {
    return this.#inSnapshot((now) => ids.map((id) => this.#queries.describe(id, now)))
  }

  async sweep(): Promise<boolean> {
    return this.#writer.sweep()
  }

  async now(): Promise<number> {
    return Date.now()
  }

  /** The last connection to close folds the log into the file, so the thread's closes last. */
  close(): Promise<void> {
    this.#db.close()
    return this.#writer.close()
  }

  diagnose(): Promise<Finding[]> {
    return diagnoseFile(this.#db.path)
  }

  /** Answers the changes before the first that must be written, so that replays need no lock and no thread. */
  #answerUnwritten(changes: readonly Change[]): Swapped[] {
    const answers: Swapped[] = []
    try {
      this.#db.transaction('DEFERRED', () => {
        for (const change of changes) {
          const answer = this.#queries.judge(change, this.#queries.row(change.id), Date.now())
          if (!answer) return
          answers.push(answer)
        }
      })
    } catch {
      // The writer judges the rest again. It waits out a lock, and reports any fault that lasts.
    }
    return answers
  }

  #inSnapshot<Result>(query: (now: number) => Result): Promise<Result> {
    return whenUnlocked(steadyNow() + this.#timeoutMs, () =>
      this.#db.transaction('DEFERRED', () => query(Date.now())),
    ).catch((error: unknown) => Promise.reject(explain(this.#db.path, error)))
  }
}
