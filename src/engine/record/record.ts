import { DAY_MS, HOUR_MS } from '../../base/units.js'
import { type Description, NO_DESCRIPTION } from './description.js'
import type { Packed } from './pack.js'

/** The rules that a route sets for its operations. */
export interface OperationPolicy {
  readonly route: string
  readonly schemaVersion: string
  readonly ttlMs: number
  /** After the TTL, how long a duplicate is refused as expired before the key is new again. */
  readonly graceMs: number
  /** How long an operation stays in doubt, where that is longer than its window. */
  readonly doubtMs: number
  readonly onInDoubt: 'refuse' | 'retry'
  /** How long a duplicate waits for the first answer. */
  readonly waitMs: number
}

export const DEFAULT_POLICY: Omit<OperationPolicy, 'route'> = {
  schemaVersion: '1',
  ttlMs: 48 * HOUR_MS,
  graceMs: 0,
  doubtMs: 31 * DAY_MS,
  onInDoubt: 'refuse',
  waitMs: 600_000,
}

/** Where an HTTP request was sent. */
export interface Target {
  /** The host's name, or '' for one that was reached by address. */
  readonly host: string
  /** Short checksums: of the method with the path, and of the query. They tell a caller which part differs. */
  readonly path: number
  readonly query: number
}

export const NO_TARGET: Target = { host: '', path: 0, query: 0 }

/** One request for an operation: the first, or a duplicate. */
export interface Attempt {
  /** From `operationHash`. */
  readonly hash: string
  readonly tenant: string
  /** From `callerDigest`. */
  readonly caller: string
  /** The caller as version 1 of the record named it, where the two can differ. */
  readonly callerInVersion1?: (() => string) | undefined
  readonly fingerprint: string
  /** The same for the fingerprint. */
  readonly fingerprintInVersion1?: (() => string | undefined) | undefined
  readonly target?: Target | undefined
  /** Other hashes that the operation has, or had, on instances with other routes or an older build. */
  readonly aliases?: readonly string[] | undefined
  /** A digest of whoever sent it, where an alias is shared with other senders. */
  readonly sender?: string | undefined
  readonly policy: OperationPolicy
  /** Called only when the attempt claims its key. */
  readonly describe?: (() => Description) | undefined
  /** Can say whether this very operation ran. Without it, the engine's reconciler for the route is asked. */
  readonly reconciler?: Reconciler | undefined
  readonly timeZone?: string | undefined
  /** Whether the client has left. A duplicate with no client stops waiting. */
  readonly gone?: (() => boolean) | undefined
  /** Called, perhaps repeatedly, when the attempt turns out to be a duplicate that has to wait. */
  readonly waiting?: (() => void) | undefined
}

/** What a record keeps of the attempt that claimed it. Duplicates are compared with it. */
export interface ClaimIdentity {
  /** The version of the record that the claim was made in. Duplicates are judged by that version's rules. */
  readonly version: number
  /** The fence: only this claim may renew, complete or release the record. */
  readonly owner: string
  readonly route: string
  readonly tenant: string
  readonly schemaVersion: string
  readonly caller: string
  readonly fingerprint: string
  readonly target: Target
  readonly description: Description
  /** From `EngineOptions.deployment`, or ''. */
  readonly deployment: string
  readonly startedAt: number
  readonly ttlMs: number
  readonly graceMs: number
  readonly doubtMs: number
  /** The record was taken from an earlier owner, who may still try to write. So it must not expire soon. */
  readonly fenced: boolean
  /** An operator has asked that no answer be kept. */
  readonly redacted: boolean
}

export const RECORD_VERSION = 2

/** What an identity in version 1 lacks. */
export const VERSION_1_IDENTITY = {
  version: 1,
  target: NO_TARGET,
  description: NO_DESCRIPTION,
  deployment: '',
  doubtMs: DEFAULT_POLICY.doubtMs,
}

/** The identity of a record that only keeps a key's place. */
export const BLANK_IDENTITY: ClaimIdentity = {
  ...VERSION_1_IDENTITY,
  version: RECORD_VERSION,
  owner: '',
  route: '',
  tenant: '',
  schemaVersion: '',
  caller: '',
  fingerprint: '',
  startedAt: 0,
  ttlMs: 0,
  graceMs: 0,
  fenced: false,
  redacted: false,
}

export interface Meta {
  readonly status: number
  /** Names and values in turn. */
  readonly headers: readonly string[]
}

export type Body =
  | ({ readonly kind: 'inline' } & Packed)
  | { readonly kind: 'segments' }
  | { readonly kind: 'unavailable'; readonly reason: 'redacted' | 'too_large' | 'not_recorded' }

export interface Envelope extends Meta {
  /** The length and SHA-256 of the uncompressed body. */
  readonly bytes: number
  readonly sha256: string
  readonly gatewayBuild: string
  readonly at: number
  readonly timeZone: string | undefined
  readonly body: Body
}

/** How much of a live stream can be read: whole segments, then numbered chunks. */
export interface Progress extends Meta {
  readonly length: number | undefined
  readonly segments: number
  readonly chunks: number
}

export interface Running {
  readonly state: 'running'
  readonly identity: ClaimIdentity
  /** The operation's age at this write. The store's age of the record adds to it. */
  readonly elapsedMs: number
  readonly leaseMs: number
  readonly progress: Progress | undefined
  /** The unfinished whole of `once.steps`. No process owns it: any caller may go on with it until `leaseMs` has passed. */
  readonly resumable?: boolean | undefined
}

export function running(identity: ClaimIdentity, leaseMs: number): Running {
  return { state: 'running', identity, elapsedMs: 0, leaseMs, progress: undefined }
}

export interface Completed {
  readonly state: 'completed'
  readonly identity: ClaimIdentity
  readonly envelope: Envelope
}

/**
 * - `lease_lost`: the process that ran it stopped.
 * - `timeout`, `connection_broken`: the request was sent, and no whole answer came.
 * - `gateway_error`: the answer was a proxy's guess, such as a 502 or a 504.
 * - `reported`: the app said that it does not know.
 * - `failed`: the work threw, and gave no answer that could be stored.
 */
export type DoubtReason = 'lease_lost' | 'timeout' | 'connection_broken' | 'gateway_error' | 'reported' | 'failed'

export interface InDoubt {
  readonly state: 'in-doubt'
  readonly identity: ClaimIdentity
  readonly reason: DoubtReason
  /** The operation's age at this write, and when it fell into doubt. */
  readonly elapsedMs: number
  readonly ranMs: number
  /** How often a reconciler has been asked, and whether the last question is still open. */
  readonly asks: number
  readonly asking: boolean
  /** How long after this write the next question is due. */
  readonly askInMs: number
}

export function inDoubt(identity: ClaimIdentity, reason: DoubtReason, ranMs: number): InDoubt {
  const elapsedMs = Math.round(ranMs)
  return { state: 'in-doubt', identity, reason, elapsedMs, ranMs: elapsedMs, asks: 0, asking: false, askInMs: 0 }
}

/** The key is free. The record stays a while, so that a write that arrives late finds something to conflict with. */
export interface Released {
  readonly state: 'released'
  readonly identity: ClaimIdentity
  /** The hash under which the request to `identity.target` runs instead. */
  readonly movedTo?: string | undefined
}

export type OperationRecord = Running | Completed | InDoubt | Released

/** What a person or a reconciler has found out about an operation. */
export type Resolution =
  /** `final`: the app has made sure that the first attempt can no longer take effect. */
  | { readonly outcome: 'not-run'; readonly final?: boolean | undefined }
  /** Without an answer, duplicates get `body_unavailable`. */
  | { readonly outcome: 'ran'; readonly answer?: (Meta & { readonly body: Buffer }) | undefined }

/** Asks an app whether an operation in doubt took effect. */
export interface Reconciler {
  /** A `not-run` that is not `final` counts only once the operation is this old: the first request may still be at work. */
  readonly afterMs: number
  /** A rejection changes nothing, and is reported. */
  ask(hash: string, doubt: InDoubt, signal: AbortSignal): Promise<Resolution | { readonly outcome: 'unknown' }>
}

export function redacted(envelope: Envelope): Envelope {
  return { ...envelope, headers: [], sha256: '', body: { kind: 'unavailable', reason: 'redacted' } }
}
