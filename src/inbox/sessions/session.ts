import { hash } from 'node:crypto'
import { DAY_MS } from '../../base/units.js'
import { digest } from '../../engine/record/identity.js'
import { Format } from '../../store/format.js'

export const SESSION_PREFIX = 'i:'
/** The due list of sessions that have work for a worker. */
export const WORK_LIST = 'inbox'
/** The route of every turn's operation, as `onceward keys` and the metrics show it. */
export const TURN_ROUTE = 'inbox.turn'
/** Stands for "never": every record needs a TTL, and a session that holds unanswered events must not expire. */
export const KEEP_MS = 10 * 365 * DAY_MS

export interface Address {
  readonly tenant: string
  readonly sessionKey: string
}

/** The turn under way. What the agent is sent is in the plan's part. */
export interface Plan {
  /** Stays the same through every attempt. Agents and webhooks get it as their idempotency key. */
  readonly id: string
  /** The turn answers this many events, from the front of the queue. */
  readonly events: number
  /** Each attempt is an operation of its own. */
  readonly attempt: number
  /** Workers leave the plan alone until then, because one of them is running it or it is backing off. */
  readonly notBefore: number
  /**
   * Written by the one worker that may call the agent, before it does. It outlasts the operation's record, so a turn
   * whose record has expired is parked and not run again.
   */
  readonly call?: { readonly by: string; readonly at: number } | undefined
  readonly parked?: boolean | undefined
  /** Why it is parked, or backing off. */
  readonly problem?: string | undefined
  /** Whether the finished turn is owed to a webhook. */
  readonly delivers: boolean
}

/** Every turn from `turn` on is still owed to the webhook. */
export interface Delivery {
  readonly turn: number
  readonly failures: number
  readonly notBefore: number
}

/** The search for what made the agent reject a turn. */
export interface Suspects {
  /** Events before this one go one to a turn. */
  readonly until: number
  /** The next turn gets only `contextTurns` of history, or none. */
  readonly bare: boolean
  readonly contextTurns?: number | undefined
}

/** A session's head. Its size does not depend on the backlog or the history, which are parts. */
export interface Session extends Address {
  /** Tells this session from an earlier one under the same key, which has expired. */
  readonly generation: string
  /** Kept here so that an operator's command, which may lack the config, cannot shorten it. */
  readonly ttlMs: number
  /** Events `firstEvent` up to `nextEvent` are pending. So too for dead letters and turns. */
  readonly firstEvent: number
  readonly nextEvent: number
  /** No pending event is larger. It bounds a read of several. */
  readonly largestBytes: number
  readonly firstDead: number
  readonly nextDead: number
  readonly firstTurn: number
  readonly nextTurn: number
  /** No kept turn is older. */
  readonly oldestAt?: number | undefined
  readonly lastDigest?: string | undefined
  /** Counts the plans ever made, so that a worker can tell that another has planned since it read the session. */
  readonly plans: number
  readonly plan?: Plan | undefined
  readonly suspects?: Suspects | undefined
  /** The sum of the clock steps by which this session's times have been moved. */
  readonly shiftMs?: number | undefined
  /** The writer's wall clock at the write with this stamp. An older build copies it unchanged, hence the stamp. */
  readonly written?: { readonly stamp: string; readonly at: number } | undefined
  readonly delivery?: Delivery | undefined
  /** It needs an operator, and is not yet in the index of those that do. */
  readonly unlisted?: boolean | undefined
}

export type Job = 'turn' | 'deliver' | 'list'

/** The stored name of `generation` is `life`. */
export const SESSION = new Format<Session>('An inbox session', 1, {
  write: (session: Session): Buffer =>
    Buffer.from(JSON.stringify({ ...session, life: session.generation, generation: undefined })),
  read(bytes: Buffer): Session {
    const stored = JSON.parse(bytes.toString())
    return Object.assign(newSession(stored, stored.life, stored.ttlMs), stored)
  },
})

export function sessionId({ tenant, sessionKey }: Address): string {
  return SESSION_PREFIX + digest(`${tenant.length}:${tenant}${sessionKey}`)
}

/** It has every field, because on Node 20 a copy that adds one costs more than the rest of a write. */
export function newSession({ tenant, sessionKey }: Address, generation: string, ttlMs: number): Session {
  const session = {
    tenant,
    sessionKey,
    life: generation,
    generation,
    ttlMs,
    firstEvent: 1,
    nextEvent: 1,
    firstDead: 1,
    nextDead: 1,
    firstTurn: 1,
    nextTurn: 1,
    largestBytes: 0,
    plans: 0,
    plan: undefined,
    suspects: undefined,
    oldestAt: undefined,
    lastDigest: undefined,
    delivery: undefined,
    unlisted: undefined,
    shiftMs: undefined,
    written: undefined,
  }
  return session
}

export function operationOf({ id, attempt }: Plan): string {
  return hash('sha256', `${id}:${attempt}`)
}

export function pendingOf(session: Session): number {
  return session.nextEvent - session.firstEvent
}

export function deadOf(session: Session): number {
  return session.nextDead - session.firstDead
}

export function needsOperator(session: Session): boolean {
  return session.plan?.parked === true || deadOf(session) > 0
}

/** When a job is next to be done, or infinity. It follows from the session's state, so no write can lose a wake-up. */
export function dueAt(session: Session, job: Job): number {
  const never = Number.POSITIVE_INFINITY
  if (job === 'deliver') return session.delivery?.notBefore ?? never
  if (job === 'list') return session.unlisted ? 0 : never
  if (session.plan) return session.plan.parked ? never : session.plan.notBefore
  return pendingOf(session) > 0 ? 0 : never
}

export function dueInMs(session: Session, now: number): number | undefined {
  const at = Math.min(dueAt(session, 'turn'), dueAt(session, 'deliver'), dueAt(session, 'list'))
  return Number.isFinite(at) ? Math.max(0, Math.ceil(at - now)) : undefined
}

export function lifetimeMs(session: Session): number {
  return pendingOf(session) > 0 || deadOf(session) > 0 || session.delivery ? KEEP_MS : session.ttlMs
}
