import { DAY_MS, parseDuration } from '../../base/units.js'
import { ConfigError } from '../../errors.js'
import { parseQuery } from '../url.js'

const DEFAULT_AUDIT = '30d'
/** A thousand years. A longer time counts as `forever`, so that no setting can overflow a timestamp. */
const MAX_AUDIT_MS = 1000 * 365 * DAY_MS
/** What the `pg` driver reads from a URL. Any other name is a typing mistake, and is refused. */
const DRIVER_PARAMETERS = [
  'host',
  'port',
  'user',
  'password',
  'application_name',
  'options',
  'ssl',
  'sslmode',
  'sslcert',
  'sslkey',
  'sslrootcert',
  'sslnegotiation',
  'uselibpqcompat',
  // Hosted services put these in the URLs that they hand out. The driver ignores them.
  'channel_binding',
  'connect_timeout',
  'pgbouncer',
]

/** What every write needs. */
export interface SwapSettings {
  readonly namespace: string
  readonly timeoutMs: number
  readonly auditMs: number
}

export interface PostgresSettings {
  readonly url: string
  /** The address without credentials. */
  readonly name: string
  /** How long audit rows are kept: `Infinity` for good, 0 when none are written. */
  readonly auditMs: number
}

export function postgresSettings(url: string): PostgresSettings {
  // `postgres://user@/db?host=/run/postgresql` is usual for a socket, and is no URL without a host.
  const parsed = URL.parse(url) ?? URL.parse(url.replace('@/', '@localhost/'))
  // With a bare / ? or # in the password, its tail would be read as the database and shown in errors.
  if (!parsed || parsed.hash || parsed.pathname.includes('@') || (!parsed.username && parsed.search.includes('@'))) {
    throw new ConfigError(
      'the Postgres URL must have the form postgres://USER:PASSWORD@HOST:PORT/DATABASE, with one host, ' +
        'and with / ? # @ in the password percent-encoded',
    )
  }
  const settings = parseQuery('Postgres', parsed.search, ['audit', ...DRIVER_PARAMETERS])
  return {
    // The driver takes these modes to mean verify-full, and prints a warning unless the URL spells that out.
    url: settings.has('uselibpqcompat')
      ? url
      : url.replace(/(?<=[?&]sslmode=)(prefer|require|verify-ca)(?=&|$)/, 'verify-full'),
    name: `postgres://${settings.get('host') ?? parsed.host}${parsed.pathname}`,
    auditMs: auditMsOf(settings.get('audit') ?? DEFAULT_AUDIT),
  }
}

function auditMsOf(text: string): number {
  const auditMs = text === 'off' ? 0 : text === 'forever' ? Number.POSITIVE_INFINITY : parseDuration(text)
  if (auditMs === undefined) {
    throw new ConfigError(
      `the Postgres URL setting "audit" must be a duration such as 400d, "forever" or "off", not "${text}"`,
    )
  }
  return auditMs > MAX_AUDIT_MS ? Number.POSITIVE_INFINITY : auditMs
}
