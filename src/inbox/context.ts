import { crc32 } from 'node:zlib'
import type { Clock } from '../base/async/clock.js'
import type { Engine } from '../engine/engine.js'
import type { DoubtReason } from '../engine/record/record.js'
import type { Message, QueuedEvent } from './intake/parts.js'
import type { Address } from './sessions/session.js'
import type { Sessions } from './sessions/sessions.js'
import type { Turn } from './sessions/transcript.js'
import type { History } from './turns/history.js'
import { DEFAULT_TEMPLATE } from './turns/prompt.js'

export const EXEC_FINISHED = 'exec.finished'
const FIRST_BACKOFF_MS = 500
const MAX_BACKOFF_MS = 30_000

export interface Settings {
  /** The event types that are deduplicated by run id. */
  readonly dedupeEvents: readonly string[]
  /** How long marks and turns are kept after a turn, and so how long an idle session lives. */
  readonly sessionTtlMs: number
  /** Pending events plus dead letters, in one session. */
  readonly maxPending: number
  readonly maxOutputChars: number
  readonly template: string
  /** How many recent turns the agent is given. */
  readonly contextTurns: number
  /** Sessions that this instance works on at once. */
  readonly concurrency: number
  readonly turnTimeoutMs: number
  /** Gets a trimmed key. */
  readonly canonicalKey: (sessionKey: string) => string
}

export const DEFAULT_SETTINGS: Settings = {
  dedupeEvents: [EXEC_FINISHED],
  sessionTtlMs: 24 * 3_600_000,
  maxPending: 10_000,
  maxOutputChars: 16_000,
  template: DEFAULT_TEMPLATE,
  contextTurns: 10,
  concurrency: 64,
  turnTimeoutMs: 600_000,
  canonicalKey: (sessionKey: string): string => sessionKey,
}

/**
 * What the agent is given for one turn. `prompt` describes `events`, by the inbox's template.
 *
 * @example
 * const agent = ({ sessionKey, events }: TurnRequest) => `${events.length} jobs have ended in ${sessionKey}`
 */
export interface TurnRequest extends Address {
  /** The same on every attempt at this turn, and on no other turn. */
  readonly id: string
  readonly turn: number
  readonly events: readonly QueuedEvent[]
  /** The session's recent turns, oldest first: 10 by default. Roles alternate, and no message is blank. */
  readonly history: readonly Message[]
  readonly prompt: string
  /** Aborts when the turn's time is up. */
  readonly signal: AbortSignal
}

export type TurnOutcome =
  | { readonly kind: 'replied'; readonly reply: string }
  /** Provably nothing ran, and the events are not at fault: the turn is tried again later. */
  | { readonly kind: 'unavailable'; readonly reason: string; readonly retryAfterMs?: number | undefined }
  /** Provably nothing ran, and the same request would fail again. */
  | { readonly kind: 'rejected'; readonly reason: string }
  /** The turn may have run. `doubt` is what its operation records, by default `failed`. */
  | { readonly kind: 'in-doubt'; readonly reason: string; readonly doubt?: DoubtReason | undefined }

/** An agent that throws leaves its turn in doubt. */
export type Agent = (request: TurnRequest) => Promise<TurnOutcome>

/** Hands a finished turn on. It is called again, with the same `id`, until it resolves. */
export type Deliver = (turn: Turn & Address) => Promise<unknown>

/**
 * What `observe` is told, for logs and metrics.
 *
 * @example
 * const observe = (event: InboxEvent) => event.kind === 'parked' && alert(event.sessionKey, event.reason)
 */
export type InboxEvent = Address &
  (
    | { readonly kind: 'enqueued' | 'deduped'; readonly event: string; readonly runId: string | undefined }
    /** One for each enqueued event. Those that a session gets before its next turn coalesce into that turn. */
    | { readonly kind: 'heartbeat' }
    | {
        readonly kind: 'turn'
        readonly turn: number
        readonly events: number
        /** From the arrival of its oldest event to the call to the agent. */
        readonly lagMs: number
        /** Whether it answered the same events as the turn before it. */
        readonly identical: boolean
      }
    | {
        /** `undelivered` is a failed try at the webhook, and `delivery-abandoned` the last. */
        readonly kind: 'parked' | 'backed-off' | 'dead-lettered' | 'undelivered' | 'delivery-abandoned'
        readonly turn: number
        readonly reason: string
      }
  )

/** What the parts of one inbox share. */
export interface InboxContext {
  readonly engine: Engine
  readonly clock: Clock
  readonly sessions: Sessions
  readonly history: History
  readonly settings: Settings
  readonly deliver: Deliver | undefined
  readonly observe: (event: InboxEvent) => void
  readonly warn: (message: string) => void
}

export function addressOf({ tenant, sessionKey }: Address): Address {
  return { tenant, sessionKey }
}

/** Doubles up to a limit. The jitter comes from the name and the time, so that a simulation can repeat it. */
export function backoffMs(failures: number, name: string, now: number): number {
  const fullMs = Math.min(MAX_BACKOFF_MS, FIRST_BACKOFF_MS * 2 ** failures)
  return Math.round(fullMs * (0.5 + crc32(`${name}${now}`) / 2 ** 33))
}
