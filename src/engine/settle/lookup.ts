import { groupsOf } from '../../base/groups.js'
import { FormatError } from '../../errors.js'
import type { Head } from '../../store/contract.js'
import type { Records } from '../../store/records.js'
import { doubtLeftMs } from '../record/change.js'
import { decodeRecord } from '../record/codec.js'
import { doubtIn, isExpired } from '../record/decide.js'
import { OPERATION_PREFIX, recordId, UNSETTLED_LIST } from '../record/identity.js'
import type { ClaimIdentity, InDoubt, OperationRecord } from '../record/record.js'
import { factsOf, type OperationFacts } from './facts.js'
import { attemptName } from './resolution.js'

const FIRST_DEPTH = 100
const READ_AT_ONCE = 2000
/** How many operations in doubt a listing looks through. */
export const MAX_IN_DOUBT = 100_000
/** How many pointers are followed, from a route that was renamed again and again. */
const MAX_MOVES = 8

export type ListedState = 'running' | 'completed' | 'in-doubt' | 'unreadable'

/**
 * An operation as people see it. It holds no key, no credential and no body. An unreadable one has no facts.
 *
 * @example
 * const { state, labels, requestId } = (await once.inspect(call)) ?? {}
 */
export interface Summary extends Partial<OperationFacts> {
  readonly hash: string
  /** Names this attempt at the operation. A verdict that carries it is refused once the record has moved on. */
  readonly attempt?: string
  readonly state: ListedState
  /** The HTTP status, why it is in doubt, or why it cannot be read. */
  readonly outcome: string
  readonly schema_version?: string
  readonly started_at?: string
  readonly expires_at?: string
  readonly envelope?: {
    readonly status: number
    readonly body: string
    readonly bytes: number
    readonly sha256: string
    readonly gateway_build: string
    readonly at: string
    readonly time_zone: string | undefined
  }
}

export interface Scope {
  readonly tenant: string
  readonly route: string
}

/** An operation, with its record's identity if that can be read. */
export interface Found {
  readonly summary: Summary
  readonly identity?: ClaimIdentity
}

/** `undefined` for a key that is free. */
export function summarize(hash: string, head: Head, now: number): Summary | undefined {
  return foundIn(hash, head, now)?.summary
}

/** The doubt in the record with this id, aged to now, if it is one or its lease has lapsed. */
export async function readDoubt(records: Records, id: string): Promise<InDoubt | undefined> {
  const head = await records.read(id)
  return head && doubtIn(decodeRecord(head.value), head.ageMs)
}

function foundIn(hash: string, head: Head, now: number): Found | undefined {
  let record: OperationRecord
  try {
    record = decodeRecord(head.value)
  } catch (error) {
    if (!(error instanceof FormatError)) throw error
    return { summary: { hash, operation: hash, state: 'unreadable', outcome: error.message } }
  }
  if (record.state === 'released' || isExpired(record, head.ageMs)) return undefined
  return { summary: summaryOf(hash, record, head.ageMs, now), identity: record.identity }
}

function summaryOf(hash: string, record: OperationRecord, ageMs: number, now: number): Summary {
  const { identity } = record
  const doubt = doubtIn(record, ageMs)
  const facts = factsOf(hash, identity, doubt?.reason)
  const common = {
    ...facts,
    attempt: attemptName(record),
    schema_version: identity.schemaVersion,
    started_at: facts.startedAt,
    expires_at: new Date(now + (doubt ? doubtLeftMs(doubt) : identity.ttlMs - ageMs)).toISOString(),
  }
  if (doubt) return { hash, state: 'in-doubt', outcome: doubt.reason, ...common }
  if (record.state !== 'completed') {
    const outcome = record.state === 'running' && record.resumable ? 'unfinished steps' : 'pending'
    return { hash, state: 'running', outcome, ...common }
  }
  const { status, body, bytes, sha256, gatewayBuild, at, timeZone } = record.envelope
  const envelope = {
    status,
    body: body.kind === 'unavailable' ? body.reason : 'stored',
    bytes,
    sha256: Buffer.from(sha256, 'base64url').toString('hex'),
    gateway_build: gatewayBuild,
    at: new Date(at).toISOString(),
    time_zone: timeZone,
  }
  return { hash, state: record.state, outcome: status ? String(status) : 'ran', ...common, envelope }
}

/** Reads operations for people: one by its hash, those in doubt, or all. */
export class Lookup {
  readonly #records: Records
  /** What the hashes of this store's operations are made with. */
  readonly namespace: string

  constructor(records: Records, namespace: string) {
    this.#records = records
    this.namespace = namespace
  }

  /** A key that now runs under another hash, as after a change of routes, gives that operation. */
  async byHash(hash: string): Promise<Summary | undefined> {
    return (await this.#find(hash, 0))?.summary
  }

  /** The first of `eachInDoubt`. */
  async inDoubt(limit: number): Promise<Summary[]> {
    const found: Summary[] = []
    for await (const { summary } of this.eachInDoubt(limit)) found.push(summary)
    return found
  }

  /** From the store's due list, so its cost does not grow with the store. */
  async *eachInDoubt(limit: number = MAX_IN_DOUBT): AsyncGenerator<Found> {
    const { store } = this.#records
    const seen = new Set<string>()
    // The list has no cursor. Asking for ten times as much each round keeps a short listing cheap and a long one linear.
    for (let depth = Math.min(FIRST_DEPTH, limit); ; depth = Math.min(depth * 10, limit)) {
      const ids = await store.due(UNSETTLED_LIST, depth)
      const fresh = ids.filter((id) => !seen.has(id))
      for (const id of fresh) seen.add(id)
      for (const some of groupsOf(fresh, READ_AT_ONCE)) {
        const reads = some.map((id) => this.#find(id.slice(OPERATION_PREFIX.length), 0))
        for (const found of await Promise.all(reads)) if (found && found.summary.state !== 'running') yield found
      }
      if (ids.length < depth || depth === limit) return
    }
  }

  /** Every operation, in no order. One may come twice. */
  async *all(): AsyncGenerator<Found> {
    for await (const page of this.#records.store.scan(OPERATION_PREFIX)) {
      const now = this.#records.clock.now()
      for (const head of page) {
        const found = foundIn(head.id.slice(OPERATION_PREFIX.length), head, now)
        if (found) yield found
      }
    }
  }

  /** As `all`, with those in doubt first, for a caller that may stop early. */
  async *doubtsThenAll(): AsyncGenerator<Found> {
    yield* this.eachInDoubt()
    yield* this.all()
  }

  async #find(hash: string, moves: number): Promise<Found | undefined> {
    const head = await this.#records.read(recordId(hash))
    if (!head) return undefined
    const found = foundIn(hash, head, this.#records.clock.now())
    if (found || moves === MAX_MOVES) return found
    const record = decodeRecord(head.value)
    return record.state === 'released' && record.movedTo ? this.#find(record.movedTo, moves + 1) : undefined
  }
}
