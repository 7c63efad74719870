import { groupsOf } from '../../base/groups.js'
import { ifReadable, messageOf, unlessUnreadable } from '../../errors.js'
import { DEAD_LETTER, deadPart, eventPart, MISSING_PART, numbersFrom, openEvent } from '../intake/parts.js'
import { checkIndexEntry, listed } from './attention.js'
import { type Address, deadOf, pendingOf, SESSION, SESSION_PREFIX, type Session, sessionId } from './session.js'
import type { Sessions } from './sessions.js'
import { type SessionSummary, summarizeSession } from './summary.js'
import { type EventView, readTurn, type Turn, turnsAfter, viewEvent, viewTurn } from './transcript.js'

const MAX_TURNS_PER_PAGE = 100
const SHOWN_EVENTS = 50
/** More sessions than this that need an operator come into view as others are settled. */
const MAX_STUCK = 100_000
const STUCK_PER_PAGE = 100
const READ_AT_ONCE = 500

/**
 * A session with the first 50 of its queued events and of its dead letters.
 *
 * @example
 * const reasons = (await inbox.session('main'))?.dead.map(({ reason }) => reason)
 */
export interface SessionDetail extends SessionSummary {
  /** The front of the queue. `inTurn` marks the events of the turn that is under way or parked. */
  readonly queue: readonly (EventView & { readonly inTurn: boolean })[]
  readonly dead: readonly (Partial<EventView> & { readonly reason: string })[]
}

/**
 * Which page `stuckPage` gives.
 *
 * @example
 * await inbox.stuckPage({ tenant: 'acme', limit: 20 })
 */
export interface StuckQuery {
  /** Without it, all tenants. */
  readonly tenant?: string | undefined
  /** The `next` of the page before. */
  readonly after?: string | undefined
  /** Default: 100. */
  readonly limit?: number | undefined
}

/**
 * Some of the sessions that are parked or have dead letters.
 *
 * @example
 * const first = await inbox.stuckPage()
 * const second = first.next && (await inbox.stuckPage({ after: first.next }))
 */
export interface StuckPage {
  readonly sessions: readonly SessionSummary[]
  /** On all pages together. */
  readonly total: number
  /** Pass it as `after` for the next page. The last page has none. */
  readonly next: string | undefined
}

export interface TurnPage {
  readonly turns: readonly Turn[]
  /** Whether later turns were left off. */
  readonly more: boolean
}

/** Reads sessions and transcripts for people and clients. Keys must be canonical. */
export class Directory {
  readonly #sessions: Sessions

  constructor(sessions: Sessions) {
    this.#sessions = sessions
  }

  /**
   * Sessions that are parked or have dead letters, those that have waited longest first. They come from an index, so the
   * cost does not grow with the rest of the store.
   */
  async needingOperator(limit: number = MAX_STUCK): Promise<SessionSummary[]> {
    const ids = await listed(this.#sessions, limit)
    const summaries: SessionSummary[] = []
    for (const some of groupsOf(ids, READ_AT_ONCE)) {
      const reads = some.map((id) => checkIndexEntry(this.#sessions, id).catch(unlessUnreadable))
      for (const session of await Promise.all(reads)) if (session) summaries.push(summarizeSession(session))
    }
    return summaries
  }

  /** A page of those sessions, by the time of the parked call. Settling sessions between pages makes none be missed. */
  async stuck({ tenant, after = '', limit = STUCK_PER_PAGE }: StuckQuery = {}): Promise<StuckPage> {
    const matching = (await this.needingOperator()).filter(
      (session) => tenant === undefined || session.tenant === tenant,
    )
    const rest = matching
      .map((session) => ({
        session,
        cursor: `${session.state === 'parked' ? session.calledAt : ''}${sessionId(session)}`,
      }))
      .filter(({ cursor }) => cursor > after)
      .sort((one, other) => (one.cursor < other.cursor ? -1 : 1))
    const page = rest.slice(0, limit)
    const next = rest.length > limit ? page.at(-1)?.cursor : undefined
    return { sessions: page.map(({ session }) => session), total: matching.length, next }
  }

  /** The parked sessions, by the hash of their turn's operation. */
  async parkedTurns(): Promise<Map<string, SessionSummary>> {
    const parked = (await this.needingOperator()).filter(({ state }) => state === 'parked')
    return new Map(parked.map((session) => [session.operation ?? '', session]))
  }

  /** Every session once, in no order. */
  async *all(onUnreadable: (id: string, problem: string) => void): AsyncGenerator<Session> {
    const seen = new Set<string>()
    for await (const page of this.#sessions.records.store.scan(SESSION_PREFIX)) {
      for (const { id, value } of page) {
        if (seen.has(id)) continue
        seen.add(id)
        let session: Session
        try {
          session = SESSION.decode(value).fields
        } catch (error) {
          onUnreadable(id, messageOf(error))
          continue
        }
        yield session
      }
    }
  }

  async show(address: Address): Promise<SessionDetail | undefined> {
    const id = sessionId(address)
    const session = (await this.#sessions.read(id))?.session
    if (!session) return undefined
    const [events, letters] = await Promise.all([
      this.#parts(id, numbersFrom(session.firstEvent, Math.min(SHOWN_EVENTS, pendingOf(session))).map(eventPart)),
      this.#parts(id, numbersFrom(session.firstDead, Math.min(SHOWN_EVENTS, deadOf(session))).map(deadPart)),
    ])
    const queue = events.flatMap((part, index) => {
      const event = peek(part)
      return event ? [{ ...event, inTurn: index < (session.plan?.events ?? 0) }] : []
    })
    const dead = letters.flatMap((part) => {
      const letter = part && DEAD_LETTER.decode(part)
      return letter ? [{ ...peek(letter.payload), reason: letter.fields.reason }] : []
    })
    return { ...summarizeSession(session), queue, dead }
  }

  async turns(address: Address, after: number = 0, limit: number = MAX_TURNS_PER_PAGE): Promise<TurnPage> {
    const id = sessionId(address)
    const session = (await this.#sessions.read(id))?.session
    if (!session) return { turns: [], more: false }
    const numbers = turnsAfter(session, after, Math.min(limit, MAX_TURNS_PER_PAGE))
    const turns = await Promise.all(numbers.map((turn) => readTurn(this.#sessions, id, session, turn)))
    const more = (numbers.at(-1) ?? session.nextTurn) < session.nextTurn - 1
    return { turns: turns.filter((turn) => turn !== undefined).map(viewTurn), more }
  }

  #parts(id: string, names: readonly string[]): Promise<(Buffer | undefined)[]> {
    return Promise.all(names.map(async (name) => (await this.#sessions.read(id, [name]))?.parts[0]))
  }
}

function peek(part: Buffer | undefined): EventView | undefined {
  return ifReadable(() => viewEvent(openEvent(part ?? MISSING_PART)))
}
