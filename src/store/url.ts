import { readFileSync } from 'node:fs'
import { createSecureContext, type ConnectionOptions as TlsOptions } from 'node:tls'
import { ConfigError, messageOf } from '../errors.js'

/** The pieces that server URLs share. No error quotes the URL: a mistyped one may have its password anywhere. */

const TLS_FILES = ['ca', 'cert', 'key']
export const TLS_SETTINGS: readonly string[] = [...TLS_FILES, 'servername']

export function percentDecode(server: string, text: string | undefined): string | undefined {
  try {
    return text ? decodeURIComponent(text) : undefined
  } catch {
    throw new ConfigError(`the ${server} URL has a % that starts no escape. Write it as %25.`)
  }
}

export function parseQuery(server: string, query: string, known: readonly string[]): Map<string, string> {
  // A + is itself here, not a space: passwords and paths have them.
  const settings = new Map(new URLSearchParams(query.replaceAll('+', '%2B')))
  const unknown = [...settings.keys()].find((name) => !known.includes(name))
  if (unknown === undefined) return settings
  const which = query.includes('@') ? '' : ` "${unknown}"`
  throw new ConfigError(`the ${server} URL has an unknown setting${which}. This kind of URL takes ${known.join(', ')}.`)
}

export function tlsOptions(server: string, settings: ReadonlyMap<string, string>): TlsOptions {
  try {
    const given = TLS_FILES.filter((name) => settings.has(name))
    const files = Object.fromEntries(given.map((name) => [name, readFileSync(`${settings.get(name)}`)]))
    return { secureContext: createSecureContext(files), servername: settings.get('servername') }
  } catch (error) {
    throw new ConfigError(`the TLS files in the ${server} URL cannot be used: ${messageOf(error)}`)
  }
}
