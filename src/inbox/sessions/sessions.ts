import { LRUCache } from 'lru-cache'
import type { Head, Swapped } from '../../store/contract.js'
import type { Records } from '../../store/records.js'
import { newStamp } from '../../store/stamp.js'
import { dueInMs, KEEP_MS, lifetimeMs, SESSION, type Session, WORK_LIST } from './session.js'
import { onCurrentClock } from './time.js'
import type { Transition } from './transitions.js'

const MAX_CACHED_HEADS = 131_072
/** Each lost race means that another instance wrote. Past this many in a row the write is given up for now. */
export const MAX_RACES = 200

export interface VersionedSession {
  readonly stamp: string
  readonly session: Session
}

interface CachedSession extends VersionedSession {
  /** The wall clock minus the monotonic one, for the clock that the session's times are on. */
  readonly clockOffsetMs: number
}

export interface Snapshot extends VersionedSession {
  readonly parts: readonly (Buffer | undefined)[]
}

export type Written =
  Exclude<Swapped, { kind: 'conflict' }> | { readonly kind: 'conflict'; readonly known?: VersionedSession }

/**
 * Session records. A cached head is only ever a guess, which the store checks on each write.
 * A write that ends in a conflict may have applied all the same: sent twice, with another writer in between.
 */
export class Sessions {
  readonly records: Records
  readonly #heads = new LRUCache<string, CachedSession>({ maxSize: MAX_CACHED_HEADS, sizeCalculation: () => 1 })
  readonly #waiting = new Map<string, (() => void)[]>()

  constructor(records: Records) {
    this.records = records
  }

  cached(id: string): VersionedSession | undefined {
    const cached = this.#heads.get(id)
    return cached && this.#current(cached)
  }

  uncache(id: string): void {
    this.#heads.delete(id)
  }

  async read(id: string, parts?: readonly string[]): Promise<Snapshot | undefined> {
    const before = this.#heads.peek(id)
    const found = await this.records.read(id, parts)
    const known = found && (found.stamp === before?.stamp ? before : this.#decode(found))
    // If a write ended during the read, its head is the newer one.
    if (this.#heads.peek(id) === before) this.#heads.set(id, known)
    return found && known && { parts: found.parts, ...this.#current(known) }
  }

  /** Runs this process's writes to one session in turn, so that a flood of events cannot starve the worker. */
  async exclusively<Result>(id: string, work: () => Promise<Result>): Promise<Result> {
    const others = this.#waiting.get(id)
    const waiting = others ?? []
    if (!others) this.#waiting.set(id, waiting)
    await (others && new Promise<void>((resolve) => others.push(resolve)))
    try {
      return await work()
    } finally {
      const next = waiting.shift()
      if (next) next()
      else this.#waiting.delete(id)
    }
  }

  async write(id: string, expect: string | undefined, { session, put, drop }: Transition): Promise<Written> {
    const stamp = newStamp()
    const now = this.records.clock.now()
    const clockOffsetMs = this.#clockOffsetMs()
    const result = await this.records.swap({
      id,
      expect,
      stamp,
      value: SESSION.encode({ ...session, written: { stamp, at: now } }),
      ttlMs: lifetimeMs(session),
      put,
      drop,
      list: WORK_LIST,
      dueInMs: dueInMs(session, now),
    })
    if (result.kind === 'applied') this.#heads.set(id, { stamp, session, clockOffsetMs })
    if (result.kind !== 'conflict') return result
    const known = result.head && this.#decode(result.head)
    this.#heads.set(id, known)
    return known ? { kind: 'conflict', known } : { kind: 'conflict' }
  }

  /**
   * Writes what `step` makes of the session, unless it gives `undefined`. It may run several times, and must decline
   * a state that it has made itself. Resolves to the session as it then is, and to what it was if this call wrote.
   */
  update(
    id: string,
    step: (session: Session) => Transition | undefined,
  ): Promise<{ readonly session?: Session; readonly before?: Session }> {
    return this.exclusively(id, async () => {
      let known = this.cached(id)
      for (let races = 0; races < MAX_RACES; races++) {
        let transition = known && step(known.session)
        if (!transition && races === 0) {
          known = await this.read(id)
          transition = known && step(known.session)
        }
        if (!known || !transition) return known ? { session: known.session } : {}
        const result = await this.write(id, known.stamp, transition)
        if (result.kind !== 'conflict') return { session: transition.session, before: known.session }
        known = result.known
      }
      throw contended()
    })
  }

  /** Takes a session that cannot be read off the front of the due list, and leaves its bytes alone. */
  async postpone(id: string, delayMs: number): Promise<void> {
    await this.records.update(
      id,
      (head) => head && { value: head.value, ttlMs: KEEP_MS, list: WORK_LIST, dueInMs: delayMs },
    )
  }

  #decode({ stamp, value, ageMs }: Head): CachedSession {
    const session = SESSION.decode(value).fields
    const stepMs = session.written?.stamp === stamp ? this.records.clock.now() - ageMs - session.written.at : 0
    return { stamp, session: onCurrentClock(session, stepMs), clockOffsetMs: this.#clockOffsetMs() }
  }

  #current({ stamp, session, clockOffsetMs }: CachedSession): VersionedSession {
    return { stamp, session: onCurrentClock(session, this.#clockOffsetMs() - clockOffsetMs) }
  }

  #clockOffsetMs(): number {
    const { clock } = this.records
    return clock.now() - clock.monotonic()
  }
}

export function contended(): Error {
  return new Error(`other instances changed the session ${MAX_RACES} times in a row`)
}
