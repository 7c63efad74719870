import { deflateSync, inflateSync } from 'node:zlib'
import { SingleFlight } from '../../base/async/background.js'
import { doubtLifetimeMs } from '../../engine/record/change.js'
import { decodeRecord } from '../../engine/record/codec.js'
import { digest, OPERATION_PREFIX } from '../../engine/record/identity.js'
import { ifReadable, type Refusal, refuse } from '../../errors.js'
import type { Head } from '../../store/contract.js'
import { Format } from '../../store/format.js'
import type { Edit, Records } from '../../store/records.js'
import type { Inbound } from '../exchange.js'
import type { Route } from './route.js'
import { type Pattern, Router } from './router.js'
import type { RouteTable } from './table.js'

/** What a route adds to the hash of an operation. */
export type Naming = Pick<Route, 'id' | 'keyPerPath'>

/** The last route takes the requests that match no other. */
type StoredTable = readonly (Naming & Pattern)[]

/** A table by its digest, and how long after the index's last write operations may still be named by it. */
type Listing = readonly [table: string, leftMs: number]

type Kept = readonly [table: StoredTable, keepMs: number]
type Match = (inbound: Inbound) => Naming | undefined

const RECORD_ID = 'routes'
const INDEX = new Format<readonly Listing[]>('The history of the routes', 1)
const TABLE = new Format<StoredTable>('A stored route table', 1, {
  write: (table: StoredTable): Buffer => deflateSync(JSON.stringify(table)),
  read: (bytes: Buffer): StoredTable => JSON.parse(inflateSync(bytes).toString()),
})

/** Tables that differ in an id or a pattern, within a month. Past it, the one that was used longest ago is dropped. */
const MAX_TABLES = 64
const READ_EVERY_MS = 5000
/** How often an instance says that its table is still in use. A request waits for that if it is overdue. */
const RENEW_EVERY_MS = 3_600_000
/** Version 1 kept no history, so its route ids are taken from a sample of its records. */
const SAMPLE = { records: 5000, ms: 1000, routes: 4 }

const NONE: readonly Naming[] = []

/**
 * A route's id is part of an operation's hash, so a retry that crosses a change of the routes has another hash. The
 * store therefore lists every route table whose operations may still be alive. An instance adds its own before its
 * first claim, so that of any two instances at least the later one knows of the other.
 */
export class RouteHistory {
  readonly #records: Records
  readonly #table: StoredTable
  readonly #name: string
  readonly #keepMs: number
  readonly #reading = new SingleFlight()
  #others = new Map<string, Match>()
  #readAt = Number.NEGATIVE_INFINITY

  constructor(records: Records, { routes }: RouteTable) {
    this.#records = records
    this.#table = routes.map(({ id, keyPerPath, methods, path, requiresKey }) => ({
      id,
      keyPerPath,
      methods,
      path,
      requiresKey,
    }))
    this.#name = nameOf(this.#table)
    this.#keepMs = routes.reduce((most, { policy }) => Math.max(most, doubtLifetimeMs(policy) + policy.waitMs), 0)
  }

  /** The routes other than `own` that a request has under some table. With one table, that costs nothing. */
  otherRoutes(own: Naming, inbound: Inbound): readonly Naming[] | Promise<readonly Naming[] | Refusal> {
    const ageMs = this.#records.clock.monotonic() - this.#readAt
    const reading = ageMs < READ_EVERY_MS ? undefined : this.#reading.run(() => this.#read())
    if (reading && ageMs >= RENEW_EVERY_MS) {
      return reading.then(
        () => this.#match(own, inbound),
        (cause: unknown) => refuse('store_unavailable', { cause }),
      )
    }
    // What is known will do meanwhile, and the next request tries again.
    reading?.catch(() => {})
    return this.#match(own, inbound)
  }

  #match(own: Naming, inbound: Inbound): readonly Naming[] {
    if (this.#others.size === 0) return NONE
    const found = [own]
    for (const match of this.#others.values()) {
      const other = match(inbound)
      if (other && !found.some(({ id, keyPerPath }) => id === other.id && keyPerPath === other.keyPerPath))
        found.push(other)
    }
    return found.slice(1)
  }

  async #read(): Promise<void> {
    const records = this.#records
    const startedAt = records.clock.monotonic()
    let head: Head | undefined = await records.read(RECORD_ID)
    const leftMs = listingsIn(head).find(([name]) => name === this.#name)?.[1] ?? 0
    if (leftMs < this.#keepMs + RENEW_EVERY_MS) {
      const tables: Kept[] = head ? [] : await this.#tablesOfVersion1()
      tables.push([this.#table, this.#keepMs + 2 * RENEW_EVERY_MS])
      await records.update(RECORD_ID, (now) => adding(now, tables))
      head = await records.read(RECORD_ID)
    }

    const others = new Map<string, Match>()
    for (const [name] of listingsIn(head)) {
      if (name !== this.#name) others.set(name, this.#others.get(name) ?? (await this.#load(name)))
    }
    this.#others = others
    this.#readAt = startedAt
  }

  async #load(name: string): Promise<Match> {
    const part = (await this.#records.read(RECORD_ID, [name]))?.parts[0]
    const table = part ? TABLE.decode(part).fields : []
    const router = new Router<StoredTable[number]>()
    for (const route of table.slice(0, -1)) router.add(route)
    return ({ method, url }: Inbound): Naming | undefined => router.match(method, url) ?? table.at(-1)
  }

  /** For each id that is no longer declared, a table that gives it to every request. */
  async #tablesOfVersion1(): Promise<Kept[]> {
    const { clock, store } = this.#records
    const declared = new Set(this.#table.slice(0, -1).map(({ id }) => id))
    const tables = new Map<string, Kept>()
    const until = clock.monotonic() + SAMPLE.ms
    let seen = 0
    for await (const page of store.scan(OPERATION_PREFIX)) {
      for (const { value } of page) {
        const first = ifReadable(() => decodeRecord(value).identity)
        if (first?.version !== 1 || !first.route || declared.has(first.route)) continue
        // Only webhook routes had no fingerprint, and their keys count per path.
        const route = {
          id: first.route,
          keyPerPath: first.fingerprint === '',
          methods: [],
          path: '',
          requiresKey: false,
        }
        tables.set(first.route, [[route], first.ttlMs + first.graceMs])
      }
      seen += page.length
      if (seen >= SAMPLE.records || clock.monotonic() >= until) break
    }
    return [...tables.values()].slice(0, SAMPLE.routes)
  }
}

function nameOf(table: StoredTable): string {
  return digest(JSON.stringify(table))
}

function listingsIn(head: Head | undefined): Listing[] {
  if (!head) return []
  return INDEX.decode(head.value).fields.flatMap(([name, leftMs]): Listing[] =>
    leftMs > head.ageMs ? [[name, leftMs - head.ageMs]] : [],
  )
}

function adding(head: Head | undefined, tables: readonly Kept[]): Edit {
  const listed = new Map([...listingsIn(head), ...tables.map(([table, keepMs]): Listing => [nameOf(table), keepMs])])
  const kept = [...listed].sort(([, a], [, b]) => b - a).slice(0, MAX_TABLES)
  const before = head ? INDEX.decode(head.value).fields : []
  return {
    value: INDEX.encode(kept),
    ttlMs: Math.ceil(kept[0]?.[1] ?? 1),
    drop: before.map(([name]) => name).filter((name) => !kept.some(([each]) => each === name)),
    put: tables.map(([table]) => ({ name: nameOf(table), value: TABLE.encode(table) })),
  }
}
