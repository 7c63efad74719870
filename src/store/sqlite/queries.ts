import {
  AFTER_NAMES,
  APPLIED,
  type Change,
  type Described,
  type Found,
  type Head,
  type Read,
  type Scanned,
  type Swapped,
} from '../contract.js'
import type { Database, Statement } from './database.js'

const SCAN_PAGE_RECORDS = 500
const SCAN_PAGE_BYTES = 4 * 1024 * 1024

export type Row = [row: number, stamp: string, writtenAt: number, expiresAt: number, value: Buffer]

export interface ScanPage {
  readonly records: Scanned[]
  /** Where the next page starts, unless this is the last. */
  readonly next: string | undefined
}

export function isLive(row: Row | undefined, now: number): row is Row {
  return row !== undefined && row[3] > now
}

function headOf([, stamp, writtenAt, , value]: Row, now: number): Head {
  return { stamp, value, ageMs: Math.max(0, now - writtenAt) }
}

/** The statements that read one namespace. The caller supplies the transaction and the time. */
export class Queries {
  /** What keys and list names start with. No namespace holds a space, so none is the start of another. */
  readonly scope: string
  readonly #row: Statement<[string], Row>
  readonly #part: Statement<[number, string], [Buffer]>
  readonly #hasPart: Statement<[number, string], [1]>
  readonly #due: Statement<[string, number, number, number], [string]>
  readonly #listing: Statement<[number], [list: string, dueAt: number]>
  readonly #partSizes: Statement<[number], [name: string, bytes: number]>
  readonly #range: Statement<[string, string], [string, ...Row]>

  constructor(db: Database, namespace: string) {
    // `node:sqlite` refuses an integer that a number cannot hold exactly, which the longest TTLs give.
    const columns = 'row, stamp, written_at, CAST(expires_at AS REAL), value'
    this.scope = `${namespace} `
    this.#row = db.prepare(`SELECT ${columns} FROM records WHERE key = ?`)
    this.#part = db.prepare('SELECT value FROM parts WHERE row = ? AND name = ?')
    this.#hasPart = db.prepare('SELECT 1 FROM parts WHERE row = ? AND name = ?')
    this.#due = db.prepare(
      'SELECT key FROM records WHERE list = ? AND due_at <= ? AND expires_at > ? ORDER BY due_at LIMIT ?',
    )
    this.#listing = db.prepare('SELECT list, CAST(due_at AS REAL) FROM records WHERE row = ? AND due_at IS NOT NULL')
    this.#partSizes = db.prepare('SELECT name, length(value) FROM parts WHERE row = ?')
    this.#range = db.prepare(`SELECT key, ${columns} FROM records WHERE key >= ? AND key < ? ORDER BY key`)
  }

  /** The row of a record, even an expired one. */
  row(id: string): Row | undefined {
    return this.#row.get(this.scope + id)
  }

  read({ id, parts = [] }: Read, now: number): Found | undefined {
    const row = this.row(id)
    if (!isLive(row, now)) return undefined
    const { stamp, value, ageMs } = headOf(row, now)
    return { stamp, value, ageMs, parts: parts.map((name) => this.#part.get(row[0], name)?.[0]) }
  }

  describe(id: string, now: number): Described | undefined {
    const row = this.row(id)
    if (!isLive(row, now)) return undefined
    const listing = this.#listing.get(row[0])
    return {
      ...headOf(row, now),
      ttlMs: row[3] - now,
      due: listing && { list: listing[0].slice(this.scope.length), inMs: listing[1] - now },
      parts: [...this.#partSizes.iterate(row[0])],
    }
  }

  /** The answer to a change that must not be written, or `undefined` for one that must. */
  judge(change: Change, row: Row | undefined, now: number): Swapped | undefined {
    if (!isLive(row, now)) return change.expect === undefined ? undefined : { kind: 'conflict', head: undefined }
    if (row[1] === change.stamp) return APPLIED
    if (row[1] !== change.expect) return { kind: 'conflict', head: headOf(row, now) }
    const occupied = change.put?.filter((part) => part.ifAbsent && this.#hasPart.get(row[0], part.name))
    return occupied?.length ? { kind: 'occupied', names: occupied.map((part) => part.name) } : undefined
  }

  due(list: string, limit: number, now: number): string[] {
    return Array.from(this.#due.iterate(this.scope + list, now, now, limit), ([key]) => key.slice(this.scope.length))
  }

  /** Expired rows count towards the size of a page, so that a long run of them cannot hold up the event loop. */
  page(prefix: string, from: string, now: number): ScanPage {
    const records: Scanned[] = []
    let count = 0
    let bytes = 0
    for (const [key, ...row] of this.#range.iterate(this.scope + from, this.scope + prefix + AFTER_NAMES)) {
      const id = key.slice(this.scope.length)
      if (count++ === SCAN_PAGE_RECORDS || bytes >= SCAN_PAGE_BYTES) return { records, next: id }
      bytes += row[4].length
      if (isLive(row, now)) records.push({ id, ...headOf(row, now) })
    }
    return { records, next: undefined }
  }
}
