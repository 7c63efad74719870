import { readFileSync } from 'node:fs'
import { isIP } from 'node:net'
import type { Readable } from 'node:stream'
import { checkServerIdentity, type PeerCertificate } from 'node:tls'
import { type Dispatcher, Pool } from 'undici'
import { bareHost } from '../address.js'
import type { Config } from '../config/schema.js'
import { ConfigError, messageOf } from '../errors.js'
import { TrustedProxies } from '../http/peers.js'
import { USER_HEADERS } from '../openclaw/routes.js'
import type { ForwardingOptions } from './forwarding.js'

/** A host that has not accepted a connection by now is down. Nothing has been sent, so the key is freed. */
export const CONNECT_TIMEOUT_MS = 10_000

export interface UpstreamRequest {
  readonly method: string
  readonly url: string
  readonly headers: string[]
  readonly body: Buffer | Readable | null
  /** The longest that the upstream may be silent, or 0 when the caller keeps its own deadline. */
  readonly silenceMs: number
}

/** The server behind the proxy, and how requests are addressed to it. */
export class Upstream {
  readonly url: URL
  readonly timeoutMs: number
  readonly forwarding: ForwardingOptions
  /** The certificate is checked against the upstream's own name, whatever `Host` is sent. */
  readonly tls: { readonly ca?: Buffer; readonly servername: string }
  readonly #basePath: string
  readonly #pool: Pool

  constructor({ gateway, tenants }: Config) {
    const url = gateway.upstream
    if (!url) throw new ConfigError('No upstream is set. Give --upstream URL, or gateway.upstream in the config file.')
    const byAddress = isIP(bareHost(url.hostname)) !== 0
    // A server reached by name may be one of many at its address. One reached by address wants the client's `Host`.
    const preserveHost =
      gateway.preserve_host ??
      (gateway.preset === 'openclaw' || (url.protocol === 'http:' && (byAddress || url.hostname === 'localhost')))
    const trustedOnly = [tenants.header, tenants.principal_header].filter((name) => name !== undefined)
    if (gateway.preset === 'openclaw') trustedOnly.push(...USER_HEADERS)
    this.url = url
    this.timeoutMs = gateway.upstream_timeout.ms
    this.forwarding = { trusted: new TrustedProxies(gateway.trusted_proxies), trustedOnly, preserveHost }
    this.tls = {
      servername: byAddress ? '' : url.hostname,
      ...(gateway.upstream_ca && { ca: readCa(gateway.upstream_ca) }),
    }
    this.#basePath = url.pathname.replace(/\/$/, '')
    const idleMs = gateway.upstream_idle.ms
    this.#pool = new Pool(url.origin, {
      keepAliveTimeout: idleMs,
      keepAliveMaxTimeout: idleMs,
      maxHeaderSize: 64 * 1024,
      connect: {
        ca: this.tls.ca,
        timeout: CONNECT_TIMEOUT_MS,
        checkServerIdentity: (_: string, certificate: PeerCertificate) =>
          checkServerIdentity(this.hostname, certificate),
      },
    })
  }

  get hostname(): string {
    return bareHost(this.url.hostname)
  }

  pathFor(url: string): string {
    return this.#basePath + url
  }

  /** Never throws: every failure goes to the handler. */
  dispatch({ method, url, headers, body, silenceMs }: UpstreamRequest, handler: Dispatcher.DispatchHandler): void {
    const options = {
      method,
      path: this.#basePath + url,
      headers,
      body,
      headersTimeout: silenceMs,
      bodyTimeout: silenceMs,
      // undici may send a request again when it takes it for idempotent.
      idempotent: false,
      servername: this.tls.servername,
    }
    this.#pool.dispatch(options, handler)
  }

  close(): Promise<void> {
    return this.#pool.destroy()
  }
}

function readCa(path: string): Buffer {
  try {
    return readFileSync(path)
  } catch (error) {
    throw new ConfigError(`gateway.upstream_ca cannot be read: ${messageOf(error)}`)
  }
}
