import { ConfigError, messageOf } from '../errors.js'
import { DEFAULT_TERMS, type Meta, type Terms } from '../operations/record.js'
import { headerIn } from './headers.js'
import { type KeyRule, parseKeySource } from './key-source.js'
import type { RouteSettings } from './route-settings.js'
import { loadSchema, type Validate } from './schema.js'
import { MIN_WEBHOOK_TTL_MS, providerNamed, type Verify } from './webhooks.js'

/** A route as the guard uses it. A preset may change any part of one. */
export interface Route {
  readonly id: string
  readonly methods: readonly string[]
  readonly path: string
  readonly terms: Terms
  readonly requiresKey: boolean
  readonly key: KeyRule
  /** One key on two paths of this route is two operations, and not a mismatch. */
  readonly keyPerPath: boolean
  /** Look for a JSON key whatever the media type, for an upstream that parses any body as JSON. */
  readonly readsAnyBody: boolean
  readonly maxBodyBytes: number
  readonly fingerprintHeaders: readonly string[]
  readonly callerHeaders: readonly string[] | undefined
  readonly validate: Validate | undefined
  /** Whether an answer shows that nothing ran, so that the key is free again. A streamed answer has no `body`. */
  readonly releases: (meta: Meta, body: Buffer | undefined) => boolean
  readonly mismatchStatus: number
  readonly failsOpen: boolean
  /** Deliveries are matched by id alone. Without `verify`, a duplicate learns only the first answer's status. */
  readonly webhook: { readonly verify: Verify | undefined } | undefined
  readonly risk: string | undefined
}

export interface RouteDefaults {
  readonly maxBodyBytes: number
  readonly waitMs: number
}

/** A duplicate outwaits the first call, so that it hears how that call ended. */
export function duplicateWaitMs(callTimeoutMs: number): number {
  return callTimeoutMs + 5000
}

export function isUsualRefusal({ status, headers }: Meta): boolean {
  if (status === 503) return headerIn(headers, 'retry-after') !== undefined
  return status === 401 || status === 403 || status === 429
}

// A provider delivers again until it gets a 2xx. To keep any other answer would lose the event.
function isNotAccepted({ status }: Meta): boolean {
  return status >= 300
}

export async function compileRoute(settings: RouteSettings, defaults: RouteDefaults): Promise<Route> {
  const { id, match, webhook, release } = settings
  const verify = await verifierOf(settings)
  const listed = release && (({ status }: Meta): boolean => release.includes(status))
  return {
    id,
    methods: match.methods,
    path: match.path,
    terms: {
      route: id,
      schemaVersion: settings.schema_version,
      ttlMs: settings.ttl?.ms ?? (webhook ? MIN_WEBHOOK_TTL_MS : DEFAULT_TERMS.ttlMs),
      graceMs: settings.expired_grace.ms,
      onInDoubt: settings.on_in_doubt,
      waitMs: settings.wait?.ms ?? defaults.waitMs,
    },
    requiresKey: settings.requires_idempotency ?? !webhook,
    key: webhook
      ? {
          sources: (webhook.id ?? providerNamed(webhook.provider).id).map(parseKeySource),
          profile: 'provider',
          combine: 'join',
        }
      : { sources: settings.key.from.map(parseKeySource), profile: settings.key.profile, combine: 'agree' },
    keyPerPath: webhook !== undefined,
    readsAnyBody: false,
    maxBodyBytes: settings.max_body?.bytes ?? defaults.maxBodyBytes,
    fingerprintHeaders: settings.fingerprint_headers.toSorted(),
    callerHeaders: settings.caller_headers?.toSorted(),
    validate: settings.schema === undefined ? undefined : await loadSchema(settings.schema),
    // Where only the upstream can tell a forged delivery, keeping its refusal would let a forger use up the id.
    releases: webhook ? (verify && listed) || isNotAccepted : (listed ?? isUsualRefusal),
    mismatchStatus: settings.mismatch_status,
    failsOpen: settings.on_store_down === 'open',
    webhook: webhook && { verify },
    risk: settings.risk,
  }
}

async function verifierOf({ id, webhook }: RouteSettings): Promise<Verify | undefined> {
  try {
    return webhook?.secret && (await providerNamed(webhook.provider).verifier?.(webhook.secret.reveal()))
  } catch (error) {
    throw new ConfigError(`The webhook secret of route ${id} cannot be used: ${messageOf(error)}`)
  }
}
