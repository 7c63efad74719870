import { readFileSync } from 'node:fs'
import { isIP } from 'node:net'
import { bareHost } from '../../base/address.js'
import { ConfigError, messageOf } from '../../errors.js'
import { HttpClient } from '../client/client.js'
import { TrustedProxies } from '../server/peers.js'
import { originForm } from '../server/target.js'
import type { ForwardingOptions } from './forwarding.js'

export interface UpstreamOptions {
  readonly url: URL
  readonly timeoutMs: number
  readonly idleMs: number
  readonly caFile: string | undefined
  readonly preserveHost: boolean | undefined
  readonly trustedProxies: readonly string[]
  /** Headers that only a trusted proxy may set. */
  readonly trustedOnly: readonly string[]
}

/** The server behind the proxy, and how requests are addressed to it. */
export class Upstream {
  readonly url: URL
  readonly hostname: string
  readonly timeoutMs: number
  readonly forwarding: ForwardingOptions
  /** The certificate is checked against the upstream's own name, whatever `Host` is sent. */
  readonly tls: { readonly ca?: Buffer; readonly servername: string }
  readonly client: HttpClient
  readonly #basePath: string

  constructor({ url, timeoutMs, idleMs, caFile, preserveHost, trustedProxies, trustedOnly }: UpstreamOptions) {
    this.hostname = bareHost(url.hostname)
    const byAddress = isIP(this.hostname) !== 0
    this.url = url
    this.timeoutMs = timeoutMs
    this.forwarding = {
      trusted: new TrustedProxies(trustedProxies),
      trustedOnly,
      // A server reached by name may be one of many at its address. One reached by address wants the client's `Host`.
      preserveHost: preserveHost ?? (url.protocol === 'http:' && (byAddress || url.hostname === 'localhost')),
    }
    this.tls = { servername: byAddress ? '' : url.hostname, ...(caFile && { ca: readCa(caFile) }) }
    this.#basePath = url.pathname.replace(/\/$/, '')
    this.client = new HttpClient(url, { idleMs, ca: this.tls.ca })
  }

  /** The upstream's target for one that a client sent. `*` means the whole server, so it takes no base path. */
  pathFor(target: string): string {
    return target === '*' ? target : this.#basePath + originForm(target)
  }

  async close(): Promise<void> {
    this.client.close()
  }
}

function readCa(path: string): Buffer {
  try {
    return readFileSync(path)
  } catch (error) {
    throw new ConfigError(`gateway.upstream_ca cannot be read: ${messageOf(error)}`)
  }
}
