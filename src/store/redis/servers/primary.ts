import { setTimeout as sleep } from 'node:timers/promises'
import { SingleFlight } from '../../../base/async/background.js'
import { messageOf } from '../../../errors.js'
import type { StoreOptions } from '../../contract.js'
import type { KeyGroup } from '../keys.js'
import type { RedisSettings } from '../url.js'
import type { PrimaryAddress } from './locate.js'
import { PrimaryConnection } from './primary-connection.js'

/** Between attempts to connect, so that a busy gateway does not flood a server that is coming back. */
const RECONNECT_PAUSE_MS = 50

/** One primary, and the link to it, which is replaced when it is lost. */
export class Primary {
  /** The key groups that it serves. */
  groups: readonly KeyGroup[] = []
  readonly #located: PrimaryAddress
  readonly #settings: RedisSettings
  readonly #options: StoreOptions
  #link: PrimaryConnection | undefined
  #newest: PrimaryConnection | undefined
  readonly #connecting = new SingleFlight<PrimaryConnection>()
  #refusal: unknown
  #inspecting = false
  #closed = false
  #reported: string | undefined

  constructor(located: PrimaryAddress, settings: RedisSettings, options: StoreOptions) {
    this.#located = located
    this.#settings = settings
    this.#options = options
  }

  /** The link, while it is up. */
  get link(): PrimaryConnection | undefined {
    return this.#link?.connection.ended ? undefined : this.#link
  }

  /** Why the server is taken to be down, until a new link is up. A connection that was only closed does not count. */
  get failure(): unknown {
    const last = this.#link?.connection
    return this.#refusal ?? (last?.silent ? last.ended : undefined)
  }

  connect(): Promise<PrimaryConnection> {
    return this.#connecting.run(() => this.#open())
  }

  /** Checks or reopens the link, and logs each change in its health. Never rejects. */
  async inspect(): Promise<void> {
    if (this.#inspecting) return
    this.#inspecting = true
    let link = this.link
    try {
      if (link) await link.inspect(this.groups)
      else link = await this.connect()
      this.#report(link.writeRefusal && `${link.writeRefusal} New operations are refused.`)
    } catch (error) {
      link?.connection.end(messageOf(error))
      this.#report(messageOf(error))
    } finally {
      this.#inspecting = false
    }
  }

  close(why: string): void {
    this.#closed = true
    this.#newest?.connection.end(why)
  }

  async #open(): Promise<PrimaryConnection> {
    if (this.#refusal) await sleep(RECONNECT_PAUSE_MS)
    if (this.#closed) throw new Error('the connection to Redis has been closed')
    const link = new PrimaryConnection(this.#located, this.#settings, this.#options.timeoutMs)
    this.#newest = link
    try {
      await link.open(this.groups)
    } catch (error) {
      link.connection.end(messageOf(error))
      this.#refusal = error
      throw error
    }
    this.#refusal = undefined
    this.#link = link
    return link
  }

  #report(problem: string | undefined): void {
    if (this.#closed || problem === this.#reported) return
    this.#reported = problem
    this.#options.warn(problem ?? `Redis at ${this.#link?.connection.server} is in order again`)
  }
}
