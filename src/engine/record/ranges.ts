import { DAY_MS, HOUR_MS } from '../../base/units.js'

/** The least and the most that each setting may be, in the config file and in code. */
export const RANGES = {
  leaseMs: [100, HOUR_MS],
  storeTimeoutMs: [100, 300_000],
  ttlMs: [1000, 365 * DAY_MS],
  graceMs: [0, 365 * DAY_MS],
  reconcileAfterMs: [0, 30 * DAY_MS],
  waitMs: [0, DAY_MS],
} as const

export const NAMESPACE = /^[\w.-]{1,64}$/
export const NAMESPACE_RULE = 'up to 64 letters, digits, dots, hyphens and underscores'
