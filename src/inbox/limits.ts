import { DAY_MS } from '../base/units.js'

/** The least and the most that each numeric setting may be, in the config file and in the library. */
export const RANGES = {
  maxPending: [1, 10_000_000],
  // At six bytes a character, as JSON may need, the most still fits an event.
  maxOutputChars: [100, 40_000],
  contextTurns: [0, 100],
  concurrency: [1, 1000],
  sessionTtlMs: [1000, 365 * DAY_MS],
  turnTimeoutMs: [100, DAY_MS],
} as const

/** A longer reply is cut. */
export const MAX_REPLY_CHARS = 200_000
