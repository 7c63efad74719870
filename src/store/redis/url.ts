import { readFileSync } from 'node:fs'
import { createSecureContext, type ConnectionOptions as TlsOptions } from 'node:tls'
import { ConfigError, messageOf } from '../../errors.js'

export interface Address {
  readonly host: string
  readonly port: number
}

export interface Login {
  readonly username: string | undefined
  readonly password: string | undefined
  readonly db: number
  readonly tls: TlsOptions | undefined
}

/** How many replicas must acknowledge a write: a number, or one while the primary has a known or connected one. */
export type ReplicaRule = number | 'known' | 'connected'

export interface RedisSettings {
  readonly topology: 'single' | 'cluster' | 'sentinel'
  /** The URL without credentials and settings. */
  readonly name: string
  readonly addresses: readonly Address[]
  readonly login: Login
  readonly sentinelLogin: Login
  /** The name under which the Sentinels know the primary. */
  readonly service: string
  readonly replicas: ReplicaRule
  /** The operator's word for the eviction policy, where the server does not show it. */
  readonly statedNoEviction: boolean
}

const TLS_FILES = ['ca', 'cert', 'key'] as const
// The credentials reach to the last @ before the settings, so a password may hold / ? # and @ as they are.
const SETTINGS_START = /\?(?=[\w-]+=)/
const PARTS = /^redis(s?)(?:\+(cluster|sentinel))?:\/\/(?:([^:]*)(?::(.*))?@)?([^/?@]*)(?:\/([^?@]*))?\??$/s
const ADDRESS = /^(?:\[([\da-f:.]+)\]|([\w.-]+))(?::(\d{1,5}))?$/i
const FORMS = {
  single: 'redis://[USER:PASSWORD@]HOST[:PORT][/DB]',
  cluster: 'redis+cluster://[USER:PASSWORD@]HOST:PORT,HOST:PORT',
  sentinel: 'redis+sentinel://[USER:PASSWORD@]HOST:PORT,HOST:PORT/NAME[/DB]',
}

export function formatAddress({ host, port }: Address): string {
  return `${host.includes(':') ? `[${host}]` : host}:${port}`
}

/** No error quotes the URL: a mistyped one may have its password anywhere. */
export function parseRedisUrl(url: string): RedisSettings {
  const [base = '', ...rest] = url.trim().split(SETTINGS_START)
  const match = PARTS.exec(base)
  const [, secure, kind, username, password, hosts = '', path = ''] = match ?? []
  const topology = kind === 'cluster' || kind === 'sentinel' ? kind : 'single'
  const malformed = new ConfigError(`the Redis URL must have the form ${FORMS[topology]}[?SETTING=VALUE]`)
  if (!match) throw malformed

  const addresses = hosts.split(',').map((text): Address => {
    const [, ipv6, host = ipv6, port = topology === 'sentinel' ? 26379 : 6379] = ADDRESS.exec(text.trim()) ?? []
    if (!host || Number(port) < 1 || Number(port) > 65_535) throw malformed
    return { host, port: Number(port) }
  })
  const segments = path.split('/').filter(Boolean)
  const service = topology === 'sentinel' ? segments.shift() : ''
  const db = segments.shift() ?? '0'
  if (service === undefined || segments.length > 0 || !/^\d{1,9}$/.test(db)) throw malformed
  if (topology === 'single' ? addresses.length > 1 : topology === 'cluster' && Number(db) > 0) throw malformed

  const query = parseSettings(rest.join('?'), [
    'replicas',
    'eviction',
    ...(secure ? [...TLS_FILES, 'servername'] : []),
    ...(topology === 'sentinel' ? ['sentinel_username', 'sentinel_password'] : []),
  ])
  if (query.has('eviction') && query.get('eviction') !== 'noeviction') {
    throw new ConfigError('the Redis URL setting "eviction" can only be "noeviction": any other policy forgets keys')
  }
  const tls = secure ? tlsOptions(query) : undefined
  // As with redis-cli, a lone word before the @ is the password.
  const login = password === undefined ? [undefined, username] : [username, password]
  const suffix = [service, Number(db)].filter(Boolean).map((segment) => `/${segment}`)
  return {
    topology,
    name: `${base.slice(0, base.indexOf(':'))}://${addresses.map(formatAddress).join(',')}${suffix.join('')}`,
    addresses,
    login: { username: decode(login[0]), password: decode(login[1]), db: Number(db), tls },
    sentinelLogin: { username: query.get('sentinel_username'), password: query.get('sentinel_password'), db: 0, tls },
    service: decode(service) ?? '',
    replicas: replicaRule(query.get('replicas') ?? 'known'),
    statedNoEviction: query.has('eviction'),
  }
}

function decode(text: string | undefined): string | undefined {
  try {
    return text ? decodeURIComponent(text) : undefined
  } catch {
    throw new ConfigError('the Redis URL has a % that starts no escape. Write it as %25.')
  }
}

function parseSettings(query: string, known: readonly string[]): Map<string, string> {
  // A + is itself here, not a space: passwords and paths have them.
  const settings = new Map(new URLSearchParams(query.replaceAll('+', '%2B')))
  const unknown = [...settings.keys()].find((name) => !known.includes(name))
  if (unknown === undefined) return settings
  const which = query.includes('@') ? '' : ` "${unknown}"`
  throw new ConfigError(`the Redis URL has an unknown setting${which}. This kind of URL takes ${known.join(', ')}.`)
}

function replicaRule(text: string): ReplicaRule {
  if (text === 'known' || text === 'connected') return text
  if (/^\d{1,2}$/.test(text)) return Number(text)
  throw new ConfigError('the Redis URL setting "replicas" must be "known", "connected" or a number')
}

function tlsOptions(query: ReadonlyMap<string, string>): TlsOptions {
  try {
    const files = TLS_FILES.filter((name) => query.has(name)).map((name) => [name, readFileSync(`${query.get(name)}`)])
    return { secureContext: createSecureContext(Object.fromEntries(files)), servername: query.get('servername') }
  } catch (error) {
    throw new ConfigError(`the TLS files in the Redis URL cannot be used: ${messageOf(error)}`)
  }
}
