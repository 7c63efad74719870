import type { TLSSocket } from 'node:tls'
import { WarnOnce } from '../../../base/async/background.js'
import { digest, recordId } from '../../../engine/record/identity.js'
import { KEPT_PREFIX } from '../../../engine/record/kept.js'
import { readDoubt } from '../../../engine/settle/lookup.js'
import type { Inbound } from '../../exchange.js'
import { isHopByHop, OPERATION_HEADER } from '../../headers.js'
import type { Report } from '../../policy/report.js'
import type { Route } from '../../routes/route.js'
import { credentialsIn, type KeptRequest, Keyring } from './keyring.js'
import { editTo, KEPT, keptFor } from './record.js'
import { Resender, type ResenderOptions } from './resender.js'

// Past any of these limits a delivery is refused as in doubt, so its sender still has it.
const MAX_KEPT = 10_000
/** Different deliveries that are kept for one operation. */
const MAX_COPIES = 8
/** Compressed and encrypted. It fits one write to any store. */
const MAX_COPY_BYTES = 1024 * 1024

/** These describe one transmission. */
const NOT_KEPT = ['content-length', 'expect', OPERATION_HEADER]

export interface KeeperOptions extends ResenderOptions {
  readonly dataDir: string
}

/** Keeps deliveries in doubt, so that their senders can be acknowledged, and sends them again if they did not run. */
export class DeliveryKeeper {
  readonly #options: KeeperOptions
  readonly #keyring: Keyring
  readonly #resender: Resender
  readonly #unkept: WarnOnce

  /** `undefined` when no route keeps deliveries. */
  static of(options: KeeperOptions): DeliveryKeeper | undefined {
    const routes = options.routes.filter(({ resending }) => resending)
    return routes.length > 0 ? new DeliveryKeeper({ ...options, routes }) : undefined
  }

  private constructor(options: KeeperOptions) {
    this.#options = options
    this.#keyring = new Keyring(options.dataDir, options.routes)
    this.#resender = new Resender(options, this.#keyring)
    this.#unkept = new WarnOnce(options.warn, 'A delivery in doubt is refused, so that its sender sends it again')
  }

  /** For `GuardOptions`. Resolves to whether the sender may be acknowledged, and never rejects. */
  readonly keep = async (route: Route, operation: string, inbound: Inbound, body: Buffer): Promise<boolean> => {
    try {
      const request = requestOf(inbound, body)
      if (!this.#options.serverFor(request)) throw new Error('no Node server is known to send it to again')
      if (!(await this.#store(route, operation, request))) return false
      if (route.resending?.isPerishable(inbound.headers))
        throw new Error(`on route ${route.id} its signature or token will expire, and no webhook secret can renew it`)
      return true
    } catch (error) {
      this.#unkept.raise(error)
      return false
    }
  }

  /** Hears how each request ended. */
  notice({ route, inbound, outcome }: Report): void {
    if (route.resending?.secrets.length === 0 && outcome !== 'refused') this.#keyring.learn(route, inbound)
  }

  /** Resolves when no delivery is on its way. */
  close(): Promise<void> {
    return this.#resender.close()
  }

  /** Resolves to false if the operation is no longer in doubt, or not yet on record as such. */
  async #store(route: Route, operation: string, request: KeptRequest): Promise<boolean> {
    const { records } = this.#options.engine
    const doubt = await readDoubt(records, recordId(operation))
    if (!doubt) return false
    const value = await this.#keyring.encrypt(route, request)
    if (value.length > MAX_COPY_BYTES) throw new Error('it is over 1 MiB when compressed')
    // Deliveries that a secret has verified are all genuine, so one copy is enough.
    const name = route.resending?.secrets.length ? 'verified' : copyName(request)
    return records.update(KEPT_PREFIX + operation, (found) => {
      const before = found ? KEPT.decode(found.value).fields.copies : []
      if (!found && this.#resender.count >= MAX_KEPT) throw new Error(`${MAX_KEPT} deliveries are kept already`)
      const copies = before.includes(name) ? before : [...before, name]
      if (copies.length > MAX_COPIES) throw new Error(`${MAX_COPIES} different deliveries with its id are kept already`)
      return { ...editTo(keptFor(doubt, copies, records.clock.now())), put: [{ name, value }] }
    })
  }
}

function requestOf({ method, url, headers, peer, request }: Inbound, body: Buffer): KeptRequest {
  const kept = Object.entries(headers).filter(
    ([name, value]) =>
      value !== undefined && name[0] !== ':' && !NOT_KEPT.includes(name) && !isHopByHop(name, headers.connection),
  )
  const socket = request?.socket as TLSSocket | undefined
  return {
    method,
    url,
    headers: Object.fromEntries(kept),
    body,
    peer: peer ?? socket?.remoteAddress,
    port: socket?.localPort,
    encrypted: socket?.encrypted,
  }
}

/** A forgery with the same id lacks the sender's credentials, so it cannot take the place of the sender's own delivery. */
function copyName({ url, headers, body }: KeptRequest): string {
  return digest(JSON.stringify([url, credentialsIn(headers), digest(body)]))
}
