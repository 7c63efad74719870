import Sqlite, { type Database } from 'better-sqlite3'
import { Decompress } from 'fzstd'
import { messageOf } from '../errors.js'
import type { Analysis } from './analysis.js'
import { Conversation } from './conversation.js'
import { MAX_RECORD_BYTES, TOO_LONG } from './jsonl.js'

const NEEDED = {
  transcript_events: ['session_id', 'seq', 'event_json'],
  session_windows: ['session_id', 'session_key'],
}

interface Row {
  readonly id: string
  readonly key: string | null
  readonly seq: number
  readonly json: string | null
  readonly zstd: Buffer | null
}

/** Reads every session in one of OpenClaw's agent databases. It opens the file read-only. */
export function readSqlite(path: string, analysis: Analysis, onProgress: (bytes: number) => void): void {
  const db = new Sqlite(path, { readonly: true, fileMustExist: true })
  try {
    let current: { readonly id: string; readonly conversation: Conversation } | undefined
    for (const row of rowsOf(db)) {
      if (current?.id !== row.id) current = { id: row.id, conversation: new Conversation(analysis, row.key ?? row.id) }
      const where = `${row.id} seq ${row.seq}`
      try {
        current.conversation.read(row.json ?? inflate(row.zstd), where)
      } catch (error) {
        current.conversation.lose(where, `It cannot be decompressed: ${messageOf(error)}`)
      }
      onProgress(row.json?.length ?? row.zstd?.length ?? 0)
    }
  } finally {
    db.close()
  }
}

function rowsOf(db: Database): Iterable<Row> {
  const columnsOf = (table: string): unknown[] => db.prepare('SELECT name FROM pragma_table_info(?)').pluck().all(table)
  for (const [table, needed] of Object.entries(NEEDED)) {
    const missing = needed.find((column) => !columnsOf(table).includes(column))
    if (missing) {
      throw new Error(
        `It has no ${table}.${missing}. It is not an OpenClaw agent database, or its layout is not known.`,
      )
    }
  }
  const zstd = columnsOf('transcript_events').includes('event_zstd') ? 'event_zstd' : 'NULL'
  const query = `SELECT session_id AS id, session_key AS key, seq, event_json AS json, ${zstd} AS zstd
    FROM transcript_events LEFT JOIN session_windows USING (session_id) ORDER BY transcript_events.session_id, seq`
  return db.prepare<[], Row>(query).iterate()
}

function inflate(data: Buffer | null): string {
  if (!data) throw new Error('the row has neither event_json nor event_zstd')
  const pieces: Uint8Array[] = []
  let bytes = 0
  new Decompress((piece) => {
    bytes += piece.length
    if (bytes > MAX_RECORD_BYTES) throw new Error(TOO_LONG)
    pieces.push(piece)
  }).push(data, true)
  return Buffer.concat(pieces).toString()
}
