import type { IncomingHttpHeaders } from 'node:http'
import type { Answer } from '../../engine/answer.js'
import type { Effect } from '../../engine/execute.js'
import { DEFAULT_POLICY, type Meta, type OperationPolicy } from '../../engine/record/record.js'
import type { Refusal } from '../../errors.js'
import type { Content } from '../content.js'
import { labelReader, type ReadLabels } from '../doubt/labels.js'
import { pathShower } from '../doubt/shown-path.js'
import type { Inbound } from '../exchange.js'
import { callerOf } from '../policy/credentials.js'
import { isNotActedOn, type ProvesNothingRan } from '../policy/effect.js'
import { fingerprint } from '../policy/fingerprint.js'
import { type KeyRule, parseKeySource } from '../policy/key-source.js'
import { loadSchema, type Validate } from './schema.js'
import { DEFAULT_ROUTE_ID, type RouteSettings } from './settings.js'

/** A route as the guard uses it. A preset may change any part of one. */
export interface Route {
  readonly id: string
  readonly methods: readonly string[]
  readonly path: string
  readonly policy: OperationPolicy
  readonly requiresKey: boolean
  readonly key: KeyRule
  /** Reads the key in place of `key`, for a protocol that puts it in one of several places. */
  readonly keyOf?: (inbound: Inbound, content: Content) => string | undefined | Refusal
  /** Whether an authenticated request is no operation, such as a handshake. It passes with no key and no schema check. */
  readonly exempts?: (inbound: Inbound, content: Content) => boolean
  /** One key on two paths of this route is two operations, and not a mismatch. */
  readonly keyPerPath: boolean
  /** Who sent a request, where keys are unique only for one sender. One key from two senders is two operations. */
  readonly senderOf: ((inbound: Inbound, content: Content) => string | undefined) | undefined
  /** Look for a JSON key whatever the media type, for an upstream that parses any body as JSON. */
  readonly readsAnyBody: boolean
  /** Read a body even when the request cannot have a key, to check it. */
  readonly readsEveryBody: boolean
  /** Match a request without a key to an identical one whose answer was lost. */
  readonly adoptsRetries: boolean
  readonly maxBodyBytes: number
  /** Checks the client's own bytes before anything else is done with them, as a signature is checked. */
  readonly authenticate: ((inbound: Inbound, body: Buffer) => Promise<Refusal | undefined>) | undefined
  readonly validate: Validate | undefined
  /** Who sends a request. `principal` is the name that a trusted party gave, and `version` that of the record to compare with. */
  readonly callerOf: (inbound: Inbound, principal: string | undefined, version: number) => string
  /** What makes two requests the same. Without it, the key alone does. */
  readonly fingerprint: ((inbound: Inbound, content: Content, key?: string) => string) | undefined
  /** A key that comes again under another host name is refused. */
  readonly comparesHost: boolean
  /** Whether an answer shows that nothing ran, so that the key is free again. */
  readonly provesNothingRan: ProvesNothingRan
  /** What an answer proves, in place of the usual rule. */
  readonly effectOf?: (meta: Meta, body: Buffer | undefined) => Effect
  /** Fits a stored answer to the duplicate that gets it. `content` is the duplicate's body. */
  readonly rewriteReplay: ((answer: Answer, content: Content) => Answer | Promise<Answer>) | undefined
  /** The path that a record keeps of a request's URL. It holds no credential. */
  readonly showPath: (url: string) => string
  readonly readLabels: ReadLabels | undefined
  /** The keys are another system's public ids, so a label may hold one. */
  readonly hasPublicKeys: boolean
  /** Set where a request in doubt is kept and acknowledged, to be sent again if it turns out not to have run. */
  readonly resending?: Resending
  readonly mismatchStatus: number
  readonly failsOpen: boolean
  readonly risk: string | undefined
}

/** What it takes to send a route's request again, perhaps days later. */
export interface Resending {
  /** Secrets in the config, and so known to every instance. A kept request is encrypted with them. */
  readonly secrets: readonly string[]
  /** Whether the request's proof of origin soon expires, and cannot be renewed here. Its sender is then not acknowledged. */
  isPerishable(headers: IncomingHttpHeaders): boolean
  /** Headers that prove the origin of a kept request anew. None for a request that this route could not verify. */
  renew(headers: IncomingHttpHeaders, body: Buffer): Promise<Record<string, string>>
}

export interface RouteDefaults {
  readonly maxBodyBytes: number
  readonly waitMs: number
}

/** A duplicate outwaits the first call, so that it hears how that call ended. */
export function duplicateWaitMs(callTimeoutMs: number): number {
  return callTimeoutMs + 5000
}

export async function compileRoute(settings: RouteSettings, defaults: RouteDefaults): Promise<Route> {
  const { id, match, release } = settings
  const fingerprintHeaders = settings.fingerprint_headers.toSorted()
  const callerHeaders = settings.caller_headers?.toSorted()
  const listed = release && (({ status }: Meta): boolean => release.includes(status))
  return {
    id,
    methods: match.methods,
    path: match.path,
    policy: {
      route: id,
      schemaVersion: settings.schema_version,
      ttlMs: settings.ttl?.ms ?? DEFAULT_POLICY.ttlMs,
      graceMs: settings.expired_grace.ms,
      doubtMs: DEFAULT_POLICY.doubtMs,
      onInDoubt: settings.on_in_doubt,
      waitMs: settings.wait?.ms ?? defaults.waitMs,
    },
    requiresKey: settings.requires_idempotency ?? id !== DEFAULT_ROUTE_ID,
    key: { sources: settings.key.from.map(parseKeySource), profile: settings.key.profile, combine: 'agree' },
    keyPerPath: false,
    senderOf: undefined,
    readsAnyBody: false,
    readsEveryBody: settings.schema !== undefined,
    adoptsRetries: true,
    maxBodyBytes: settings.max_body?.bytes ?? defaults.maxBodyBytes,
    authenticate: undefined,
    validate: settings.schema === undefined ? undefined : await loadSchema(settings.schema),
    callerOf: ({ headers }: Inbound, principal: string | undefined, version: number): string =>
      callerOf(headers, principal, callerHeaders, version),
    fingerprint: (inbound: Inbound, content: Content, key?: string): string =>
      fingerprint(inbound, fingerprintHeaders, content, key),
    comparesHost: settings.compare_host,
    provesNothingRan: listed ?? isNotActedOn,
    rewriteReplay: undefined,
    showPath: pathShower(match.path),
    readLabels: labelReader(settings.labels, match.path),
    hasPublicKeys: false,
    mismatchStatus: settings.mismatch_status,
    failsOpen: settings.on_store_down === 'open',
    risk: settings.risk,
  }
}
