import { z } from 'zod'
import {
  duration,
  durationIn,
  flag,
  headerName,
  integer,
  listOf,
  oneOf,
  scalar,
  section,
  size,
  text,
} from '../../base/settings.js'
import { RANGES } from '../../engine/record/ranges.js'
import { labelSettings } from '../doubt/labels.js'
import { reconcileSettings } from '../doubt/settings.js'
import { keySourceText } from '../policy/key-source.js'

export const GUARDED_METHODS = ['POST', 'PUT', 'PATCH', 'DELETE'] as const

const GUARDED: ReadonlySet<unknown> = new Set(GUARDED_METHODS)

/** Whether a request with this method can be claimed. */
export function isGuarded(method: string | undefined): boolean {
  return GUARDED.has(method)
}

/** The route of every request that matches no other. Declaring a route with this id replaces its settings. */
export const DEFAULT_ROUTE_ID = 'default'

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
    if (!path || !methods.every(isGuarded) || /\*./.test(path)) return undefined
    return { methods, path, toJSON: (): string => `${methods.join(',')} ${path}` }
  },
)

/** The settings that every kind of route has. */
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
  compare_host: flag.prefault(true),
  release: listOf(integer(300, 599)).optional(),
  mismatch_status: oneOf('409', '422').transform(Number).prefault(409),
  on_store_down: oneOf('closed', 'open').prefault('closed'),
  on_in_doubt: oneOf('refuse', 'retry').prefault('refuse'),
  labels: labelSettings.prefault({}),
  reconcile: reconcileSettings.optional(),
  risk: text.optional(),
})

export type RouteSettings = z.output<typeof routeSettings>
