import pg from 'pg'
import type { RecordChange } from '../../engine/record/change.js'
import type { Head } from '../../store/contract.js'
import { lockIdOf } from '../../store/postgres/lock.js'
import type { SwapSettings } from '../../store/postgres/settings.js'

/** Every column is read as text, which no app's type parsers change. */
export type Row = Readonly<Record<string, string>>

const NOW = 'onceward.now_ms()'
/** A claim is given this much more life. If its answer can keep that expiry, Postgres need not touch any index for it. */
const USUAL_RUN_MS = 10_000
const INSERT = 'insert into onceward.heads (key, stamp, value, written_ms, expires_ms)'

/**
 * The SQL that keeps one operation's record in the store's own table, through an app's connection.
 *
 * Values are written into the text, so that a statement can share a round trip with `begin` or `commit`. Both writes
 * are inserts with `on conflict`, which read no index range, so serializable transactions with different keys do not
 * make each other fail. The server plans each statement anew, so they are kept as simple as they can be.
 */
export class Statements {
  readonly #settings: SwapSettings
  readonly #id: string
  readonly #key: string
  readonly #lock: string
  #expiresMs = 0

  constructor(settings: SwapSettings, id: string) {
    this.#settings = settings
    this.#id = id
    this.#key = pg.escapeLiteral(`${settings.namespace}/${id}`)
    this.#lock = lockIdOf(this.#key)
  }

  /** Gives a row with the server's time, unless the key has a record or is held by another. */
  claim(change: RecordChange, nowMs: number): string {
    this.#expiresMs = nowMs + change.ttlMs + USUAL_RUN_MS
    return `${INSERT} select ${this.#row(change, nowMs)} where pg_try_advisory_xact_lock(${this.#lock})
      on conflict do nothing returning date_part('epoch', clock_timestamp())::text as seconds`
  }

  /** Makes room for a claim, by removing a record that has expired or been freed. */
  remove(stamp: string): string {
    return `with gone as (delete from onceward.heads where key = ${this.#key} and stamp = ${pg.escapeLiteral(stamp)}
        and pg_try_advisory_xact_lock(${this.#lock}) returning part_set)
      insert into onceward.discarded select part_set from gone where part_set is not null`
  }

  /** Replaces the claim. */
  complete(change: RecordChange, nowMs: number): string[] {
    const { auditMs, namespace } = this.#settings
    this.#expiresMs = Math.max(this.#expiresMs, nowMs + change.ttlMs)
    const write = `${INSERT} values (${this.#row(change, nowMs)})
      on conflict (key) do update set stamp = excluded.stamp, value = excluded.value,
        written_ms = excluded.written_ms, expires_ms = excluded.expires_ms`
    if (auditMs === 0) return [write]
    const times = [nowMs, nowMs + auditMs].map((ms) => (Number.isFinite(ms) ? new Date(ms).toISOString() : 'infinity'))
    const texts = [...times, namespace, this.#id, change.label ?? '', change.stamp].map((text) =>
      pg.escapeLiteral(text),
    )
    const audit = `insert into onceward.audit (at, keep_until, namespace, id, label, stamp) values (${texts.join()})`
    return [write, audit]
  }

  /** Gives the row that `headIn` reads, even one that has expired. */
  get read(): string {
    return `select stamp, encode(value, 'base64') as value, greatest(0, ${NOW} - written_ms)::text as age,
      (expires_ms <= ${NOW})::text as expired from onceward.heads where key = ${this.#key}`
  }

  /** Returns when no other transaction holds the key. */
  get wait(): string {
    return `select pg_advisory_xact_lock_shared(${this.#lock})::text`
  }

  #row({ stamp, value }: RecordChange, nowMs: number): string {
    return `${this.#key}, '${stamp}', E'\\\\x${value.toString('hex')}', ${nowMs}, ${this.#expiresMs}`
  }
}

export function headIn({ stamp = '', value = '', age, expired }: Row): Head & { readonly expired: boolean } {
  return { stamp, value: Buffer.from(value, 'base64'), ageMs: Number(age), expired: expired === 'true' }
}

/** Two connections with the same `server` reach one database of one running server, whatever address they used. */
export const IDENTIFY = `select current_database()::text as name, pg_backend_pid()::text as pid,
  extract(epoch from pg_postmaster_start_time())::text || '/' || current_database() as server`
