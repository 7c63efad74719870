import { randomBytes } from 'node:crypto'
import { readFile } from 'node:fs/promises'
import type { IncomingHttpHeaders } from 'node:http'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { deflateRaw, inflateRaw } from 'node:zlib'
import { LRUCache } from 'lru-cache'
import { readOrCreateSecret } from '../../../base/files.js'
import { digest } from '../../../engine/record/identity.js'
import { Format } from '../../../store/format.js'
import { seal, unseal } from '../../policy/identity/seal.js'
import type { Route } from '../../routes/route.js'
import type { InMemoryRequest } from '../../server/in-memory.js'
import { isCredentialHeader } from '../labels.js'

export interface KeptRequest extends InMemoryRequest {
  readonly headers: IncomingHttpHeaders
  readonly body: Buffer
  /** The port that it came to. */
  readonly port: number | undefined
}

type Addressed = Pick<KeptRequest, 'url' | 'headers'>

const MAX_ADDRESSES = 10_000
const KEY_FILE = 'deliveries.key'
/** Its fields are the copy's own key, encrypted with each secret that may open it, by that secret's digest. */
const COPY = new Format<Record<string, string>>('A copy of a delivery', 1)

/**
 * Encrypts kept requests with secrets that the store does not hold. Any one of these opens a copy:
 *
 * - a key in the data folder of the instance that kept it;
 * - the route's secrets in the config;
 * - on a route without those, the URL and credentials that the request came with. An instance learns them from its
 *   config, or from any later delivery.
 */
export class Keyring {
  readonly #path: string
  readonly #configured = new Map<string, string>()
  readonly #learnt = new LRUCache<string, string>({ max: MAX_ADDRESSES })
  #own: string | undefined

  constructor(dataDir: string, routes: readonly Route[]) {
    this.#path = join(dataDir, KEY_FILE)
    const secrets = routes.flatMap((route) => secretsOf(route, { url: route.path, headers: {} }))
    for (const secret of secrets) this.#configured.set(digest(secret), secret)
  }

  learn(route: Route, request: Addressed): void {
    for (const secret of secretsOf(route, request)) this.#learnt.set(digest(secret), secret)
  }

  async encrypt(route: Route, { body, ...head }: KeptRequest): Promise<Buffer> {
    this.#own ??= await readOrCreateSecret(this.#path).catch(() => undefined)
    const key = randomBytes(32).toString('base64url')
    const secrets = [...secretsOf(route, head), ...(this.#own ? [this.#own] : [])]
    const keys = secrets.map((secret) => [digest(secret), seal([key], { key: secret, credentials: '' })])
    const packed = await promisify(deflateRaw)(body)
    const sealed = seal([JSON.stringify(head), packed.toString('base64')], { key, credentials: '' })
    return COPY.encode(Object.fromEntries(keys), Buffer.from(sealed, 'base64url'))
  }

  /** `undefined` when this instance has none of the copy's secrets. */
  async decrypt(copy: Buffer): Promise<KeptRequest | undefined> {
    const own = this.#own ?? (await readFile(this.#path, 'utf8').catch(() => undefined))
    const { fields, payload } = COPY.decode(copy)
    for (const [name, sealedKey] of Object.entries(fields)) {
      const secret = own && digest(own) === name ? own : (this.#configured.get(name) ?? this.#learnt.get(name))
      const [key] = secret ? unseal(sealedKey, { key: secret, credentials: '' }) : []
      const [head, packed] = key ? unseal(payload.toString('base64url'), { key, credentials: '' }) : []
      if (head && packed)
        return { ...JSON.parse(head), body: await promisify(inflateRaw)(Buffer.from(packed, 'base64')) }
    }
    return undefined
  }
}

/** The headers that prove who sent a request, as names with their values. */
export function credentialsIn(headers: IncomingHttpHeaders): [string, string][] {
  const names = Object.keys(headers).filter(isCredentialHeader).sort()
  return names.map((name) => [name, String(headers[name])])
}

function secretsOf({ resending }: Route, { url, headers }: Addressed): readonly string[] {
  if (resending?.secrets.length) return resending.secrets
  // A signature differs for each delivery, so a secret that included it could not be learnt from a later one.
  return [JSON.stringify([url, credentialsIn(headers).filter(([name]) => !/signature|hmac/.test(name))])]
}
