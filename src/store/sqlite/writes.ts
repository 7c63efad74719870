import { APPLIED, type Change, type Swapped } from '../contract.js'
import type { Database, Statement } from './database.js'
import type { Written } from './driver.js'
import { isLive, Queries } from './queries.js'

/** Removing a row costs about as much as removing this many bytes more. */
const ROW_COST_BYTES = 4096
/** What one step of the sweep removes. Other writes wait for it. */
const SWEEP_STEP_BYTES = 2 * 1024 * 1024
/** What a change removes of its record's parts. The sweep takes the rest, so that no change is slow. */
const DISCARD_BYTES = 32 * 1024 * 1024

type Sized = [rowid: number, bytes: number]
type HeadColumns = [
  stamp: string,
  writtenAt: number,
  expiresAt: number,
  list: string | null,
  dueAt: number | null,
  value: Buffer,
]

/** The statements that write. The caller holds the write lock, and supplies the time. */
export class Writes {
  readonly #queries: Queries
  readonly #create: Statement<[...HeadColumns, key: string]>
  readonly #replace: Statement<[...HeadColumns, key: string, expect: string, now: number]>
  readonly #delete: Statement<[row: number]>
  readonly #tombstone: Statement<[row: number]>
  readonly #expired: Statement<[now: number, limit: number], Sized>
  readonly #putPart: Statement<[row: number, name: string, value: Buffer]>
  readonly #dropPart: Statement<[row: number, name: string]>
  readonly #firstPart: Statement<[row: number], Sized>
  readonly #deletePart: Statement<[rowid: number]>
  readonly #redate: Statement<[now: number, now: number, now: number]>

  constructor(db: Database, namespace: string) {
    const head = 'stamp, written_at, expires_at, list, due_at, value'
    this.#queries = new Queries(db, namespace)
    this.#create = db.prepare(`INSERT OR IGNORE INTO records (${head}, key) VALUES (?, ?, ?, ?, ?, ?, ?)`)
    this.#replace = db.prepare(
      `UPDATE records SET (${head}) = (?, ?, ?, ?, ?, ?) WHERE key = ? AND stamp = ? AND expires_at > ?`,
    )
    this.#delete = db.prepare('DELETE FROM records WHERE row = ?')
    this.#tombstone = db.prepare(
      "UPDATE records SET key = NULL, expires_at = 0, due_at = NULL, value = x'' WHERE row = ?",
    )
    this.#expired = db.prepare(
      'SELECT row, length(value) FROM records WHERE expires_at <= ? ORDER BY expires_at LIMIT ?',
    )
    this.#putPart = db.prepare('INSERT INTO parts VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET value = excluded.value')
    this.#dropPart = db.prepare('DELETE FROM parts WHERE row = ? AND name = ?')
    this.#firstPart = db.prepare('SELECT rowid, length(value) FROM parts WHERE row = ? LIMIT 1')
    this.#deletePart = db.prepare('DELETE FROM parts WHERE rowid = ?')
    this.#redate = db.prepare(
      `UPDATE records INDEXED BY records_by_due SET due_at = due_at - written_at + ?, written_at = ?
       WHERE due_at IS NOT NULL AND written_at > ?`,
    )
  }

  swap(change: Change, now: number): Swapped {
    const { expect, value, clear, drop, put } = change
    // Most changes touch the head alone and meet what they expect, which one guarded statement settles.
    const headOnly = value && !clear && !drop?.length && !put?.length && expect !== change.stamp
    if (headOnly && this.#writeHead(change, value, expect, now).changes > 0) return APPLIED

    const row = this.#queries.row(change.id)
    const refused = this.#queries.judge(change, row, now)
    if (refused) return refused
    const kept = value && !clear && isLive(row, now) ? row[0] : undefined
    if (row && kept === undefined) this.#discard(row[0], DISCARD_BYTES)
    if (!value) return APPLIED
    const written = this.#writeHead(change, value, kept === undefined ? undefined : expect, now)
    const owner = kept ?? Number(written.lastInsertRowid)
    for (const name of drop ?? []) this.#dropPart.run(owner, name)
    for (const part of put ?? []) this.#putPart.run(owner, part.name, part.value)
    return APPLIED
  }

  /** Removes expired records of every namespace, since one that is no longer opened would never shrink. */
  sweep(now: number): boolean {
    let budgetBytes = SWEEP_STEP_BYTES
    for (const [row, bytes] of [...this.#expired.iterate(now, SWEEP_STEP_BYTES / ROW_COST_BYTES)]) {
      budgetBytes = this.#discard(row, budgetBytes) - bytes - ROW_COST_BYTES
      if (budgetBytes <= 0) return true
    }
    return false
  }

  /**
   * For after the wall clock was set back: listed records that now seem written in the future count as written now.
   * Otherwise a dead owner's lease would hold, and due work would wait, until the clock had caught up.
   */
  redate(now: number): void {
    this.#redate.run(now, now, now)
  }

  #writeHead(change: Change, value: Buffer, expect: string | undefined, now: number): Written {
    const { scope } = this.#queries
    const { id, stamp, ttlMs, list, dueInMs, ageMs = 0 } = change
    const listed = list !== undefined && dueInMs !== undefined
    const head: HeadColumns = [
      stamp,
      now - ageMs,
      now + ttlMs,
      listed ? scope + list : null,
      listed ? now + dueInMs : null,
      value,
    ]
    return expect === undefined
      ? this.#create.run(...head, scope + id)
      : this.#replace.run(...head, scope + id, expect, now)
  }

  /**
   * Removes a record, and returns what is left of the budget. If that runs out, the row stays without its key.
   * It keeps its number taken, so that no later record inherits the remaining parts.
   */
  #discard(row: number, budgetBytes: number): number {
    for (let leftBytes = budgetBytes; leftBytes > 0; ) {
      const part = this.#firstPart.get(row)
      if (!part) {
        this.#delete.run(row)
        return leftBytes
      }
      this.#deletePart.run(part[0])
      leftBytes -= part[1] + ROW_COST_BYTES
    }
    this.#tombstone.run(row)
    return 0
  }
}
