import { readFileSync } from 'node:fs'
import { unescape as percentDecode } from 'node:querystring'
import { ConfigError, messageOf } from '../../errors.js'
import { parseSize } from '../../units.js'

const DEFAULT_PORT = 2379
/** An eighth of etcd's default quota. A small cluster that is shared with others never gets there. */
const DEFAULT_COMPACT_ABOVE = '256MiB'
const PARAMETERS = ['compact_above', 'cacert', 'cert', 'key']
const SHAPE = /^(etcds?):\/\/(?:([^:]*):(.*)@)?([^/?@]+)\/?(?:\?([^@]*))?$/
const HOST = /^(\[[\da-f:.]+\]|[\w.-]+)(?::(\d+))?$/i
// The URL is not quoted: it may hold a password.
const MALFORMED = 'the store URL must look like etcd://[USER:PASSWORD@]HOST:PORT[,HOST:PORT], or etcds:// for TLS'

export interface EtcdSettings {
  /** The address without credentials. */
  readonly name: string
  readonly origins: readonly string[]
  readonly login: { readonly name: string; readonly password: string } | undefined
  readonly tls: Readonly<Record<'ca' | 'cert' | 'key', Buffer | undefined>>
  readonly compactAboveBytes: number
}

export function etcdSettings(url: string): EtcdSettings {
  const [, scheme, user, password = '', hosts, query] = SHAPE.exec(url.trim()) ?? []
  if (!hosts) throw new ConfigError(MALFORMED)
  const addresses = hosts.split(',').map(addressOf)
  const parameters = new URLSearchParams(query)
  for (const name of parameters.keys()) {
    if (!PARAMETERS.includes(name)) {
      throw new ConfigError(`the store URL has no parameter "${name}". Use ${PARAMETERS.join(', ')}`)
    }
  }
  const pem = (name: string): Buffer | undefined => {
    const path = parameters.get(name)
    if (path === null) return undefined
    if (scheme !== 'etcds') throw new ConfigError(`${name} in the store URL needs etcds://`)
    try {
      return readFileSync(path)
    } catch (error) {
      throw new ConfigError(`cannot read the ${name} of the store URL: ${messageOf(error)}`)
    }
  }
  return {
    name: `${scheme}://${addresses.join(',')}`,
    origins: addresses.map((address) => `${scheme === 'etcds' ? 'https' : 'http'}://${address}`),
    login: user ? { name: percentDecode(user), password: percentDecode(password) } : undefined,
    tls: { ca: pem('cacert'), cert: pem('cert'), key: pem('key') },
    compactAboveBytes: thresholdOf(parameters.get('compact_above') ?? DEFAULT_COMPACT_ABOVE),
  }
}

function addressOf(text: string): string {
  const [, host, port = DEFAULT_PORT] = HOST.exec(text.trim()) ?? []
  if (!host || !URL.canParse(`http://${host}:${port}`)) throw new ConfigError(MALFORMED)
  return `${host}:${port}`
}

function thresholdOf(text: string): number {
  const bytes = text === 'off' ? Number.POSITIVE_INFINITY : parseSize(text)
  if (bytes === undefined) {
    throw new ConfigError(`compact_above=${text} in the store URL must be a size such as 512MiB, or off`)
  }
  return bytes
}
