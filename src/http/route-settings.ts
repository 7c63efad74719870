import { z } from 'zod'
import { RANGES } from '../operations/ranges.js'
import {
  duration,
  durationIn,
  flag,
  headerName,
  integer,
  listOf,
  oneOf,
  scalar,
  secret,
  section,
  size,
  text,
} from '../settings.js'
import { keySourceText } from './key-source.js'
import { MIN_WEBHOOK_TTL_MS, PROVIDERS, type ProviderName, providerNamed } from './webhooks.js'

export const GUARDED_METHODS = ['POST', 'PUT', 'PATCH', 'DELETE'] as const

export const callTimeout = duration('100ms', '24h').prefault('10m')
export const maxBody = size('1B', '256MiB').prefault('20MiB')

const match = scalar(
  'methods and a path, such as POST /v1/orders/:id. GET, HEAD and OPTIONS are never claimed',
  (value) => {
    const [, list = '', path = ''] = /^([^/]*)(\/[^\s?#]*)$/.exec(value) ?? []
    const named = list
      .toUpperCase()
      .split(/[\s,|]+/)
      .filter(Boolean)
    const methods = named.length === 0 || named[0] === '*' ? [...GUARDED_METHODS] : named
    const known = methods.every((method) => (GUARDED_METHODS as readonly string[]).includes(method))
    if (!path || !known || /\*./.test(path)) return undefined
    return { methods, path, toJSON: (): string => `${methods.join(',')} ${path}` }
  },
)

const webhook = z.preprocess(
  (value: string | object) => (typeof value === 'string' ? { provider: value } : value),
  section({
    provider: oneOf(...(Object.keys(PROVIDERS) as ProviderName[])).prefault('custom'),
    secret: secret.optional(),
    id: listOf(keySourceText).optional(),
  })
    .refine(({ provider, id }) => provider !== 'custom' || id?.length, {
      path: ['id'],
      error: 'is missing: name a provider, or say where the id is, such as json:/event/id',
    })
    .refine(({ provider, secret }) => !secret || providerNamed(provider).verifier, {
      path: ['secret'],
      error: 'cannot be checked for this provider. Remove it: only deliveries that the upstream accepts are then kept',
    }),
)

/** A route as it is written, in the config file and in a middleware's options. */
export const routeSettings = section({
  id: scalar('a name of 128 characters at most', (id) => (id && id.length <= 128 ? id : undefined)),
  match,
  requires_idempotency: flag.optional(),
  key: section({
    from: listOf(keySourceText).prefault(['header', 'json:/idempotency_key']),
    profile: oneOf('strict', 'compatible').prefault('strict'),
  }).prefault({}),
  ttl: durationIn(RANGES.ttlMs).optional(),
  expired_grace: durationIn(RANGES.graceMs).prefault(0),
  wait: durationIn(RANGES.waitMs).optional(),
  schema_version: text.prefault(1),
  schema: z.union([z.string(), z.looseObject({})], { error: 'must be the path of a JSON Schema file' }).optional(),
  max_body: maxBody.unwrap().optional(),
  fingerprint_headers: listOf(headerName).prefault([]),
  caller_headers: listOf(headerName).optional(),
  release: listOf(integer(300, 599)).optional(),
  mismatch_status: oneOf('409', '422').transform(Number).prefault(409),
  on_store_down: oneOf('closed', 'open').prefault('closed'),
  on_in_doubt: oneOf('refuse', 'retry').prefault('refuse'),
  webhook: webhook.optional(),
  risk: text.optional(),
}).refine(({ webhook, ttl }) => !webhook || !ttl || ttl.ms >= MIN_WEBHOOK_TTL_MS, {
  path: ['ttl'],
  error: 'must be at least 96h on a webhook route, because providers deliver again for days',
})

export type RouteSettings = z.output<typeof routeSettings>
export type RouteInput = z.input<typeof routeSettings>

export const routeList = z
  .array(routeSettings, { error: 'must be a list of routes' })
  .superRefine((routes, context) => {
    const seen = new Set<string>()
    for (const [index, { id }] of routes.entries()) {
      if (seen.has(id))
        context.addIssue({ code: 'custom', path: [index, 'id'], message: 'is the id of an earlier route' })
      seen.add(id)
    }
  })
