import { Agent, type buildConnector } from 'undici'
import { groupsOf } from '../../base/groups.js'
import { messageOf } from '../../errors.js'
import type { StoreOptions } from '../contract.js'
import { base64, foundBy, get, type KeyValue, MAX_TXN_OPERATIONS, type RangeReply, type TxnReply } from './kv.js'
import { ServerClock } from './server-clock.js'
import type { EtcdSettings } from './settings.js'

const MAX_CONNECTIONS = 32
const MAX_REASON_LENGTH = 300
/** gRPC status codes, which the gateway passes on. */
export const STATUS = { notFound: 5, permissionDenied: 7, unavailable: 14, unauthenticated: 16 } as const
/** Other errors that mean the token must be renewed. It checks the token before it changes anything. */
const STALE_TOKEN = /revision of auth store is old|user name is empty/
export const NO_SPACE_REMEDY =
  'Run etcdctl compact, etcdctl defrag --cluster and etcdctl alarm disarm, or raise --quota-backend-bytes.'

/** A refusal that etcd itself sent. */
class EtcdError extends Error {
  override readonly name: string = 'EtcdError'
  readonly status: number

  constructor(status: number, message: string) {
    super(message.includes('database space exceeded') ? `${message}. ${NO_SPACE_REMEDY}` : message)
    this.status = status
  }
}

export function statusOf(error: unknown): number | undefined {
  return error instanceof EtcdError ? error.status : undefined
}

/** Calls etcd's JSON gateway on one member, and moves to the next when that one fails. */
export class EtcdClient {
  readonly clock: ServerClock = new ServerClock()
  readonly #settings: EtcdSettings
  readonly #options: StoreOptions
  readonly #agent: Agent
  #member = 0
  #token: Promise<string | undefined> | undefined

  constructor(settings: EtcdSettings, options: StoreOptions) {
    this.#settings = settings
    this.#options = options
    // An abort does not reach a call that is still connecting, so connecting has its own limit.
    const timeout = Math.ceil(options.timeoutMs / settings.origins.length)
    const connect = { ...settings.tls, timeout } as buildConnector.BuildOptions
    this.#agent = new Agent({ connections: MAX_CONNECTIONS, connect })
  }

  /** For calls that are harmless to repeat. Each member gets its share of the timeout. */
  async ask<Reply>(path: string, body: object): Promise<Reply> {
    const members = this.#settings.origins.length
    for (let tried = 1; ; tried++) {
      try {
        return await this.#authorized<Reply>(path, body, this.#options.timeoutMs / members)
      } catch (error) {
        if (tried === members || !isMemberFault(error)) throw error
      }
    }
  }

  /** Sent once: a repeat of a write that did apply would be taken for a conflict. */
  write<Reply>(path: string, body: object): Promise<Reply> {
    return this.#authorized<Reply>(path, body, this.#options.timeoutMs)
  }

  /** Up to `MAX_TXN_OPERATIONS` keys are read at one instant. */
  async get(keys: readonly string[]): Promise<(KeyValue | undefined)[]> {
    const found: (KeyValue | undefined)[] = []
    for (const some of groupsOf(keys, MAX_TXN_OPERATIONS)) {
      const success = some.map((key) => get(key))
      found.push(...foundBy(await this.ask<TxnReply>('kv/txn', { success })))
    }
    if (found.length !== keys.length) throw new Error(`etcd answered ${found.length} of ${keys.length} reads`)
    return found
  }

  /** The keys from `first` up to `end`, in order. No page pins a revision, so compaction cannot break it off. */
  async *pages(first: string, end: string, limit: number): AsyncIterable<readonly KeyValue[]> {
    for (let key = base64(first); ; ) {
      const { kvs = [], more } = await this.ask<RangeReply>('kv/range', { key, range_end: base64(end), limit })
      const last = kvs.at(-1)
      if (!last) return
      yield kvs
      if (!more) return
      key = btoa(`${atob(last.key)}\0`)
    }
  }

  close(): Promise<void> {
    return this.#agent.destroy()
  }

  async #authorized<Reply>(path: string, body: object, timeoutMs: number): Promise<Reply> {
    const deadline = performance.now() + timeoutMs
    for (let renewed = false; ; renewed = true) {
      this.#token ??= this.#logIn(deadline)
      const token = this.#token
      try {
        return await this.#post<Reply>(path, body, deadline, await token)
      } catch (error) {
        const stale = statusOf(error) === STATUS.unauthenticated || STALE_TOKEN.test(messageOf(error))
        if (!stale) throw error
        if (this.#token === token) this.#token = undefined
        if (renewed) throw error
      }
    }
  }

  async #logIn(deadline: number): Promise<string | undefined> {
    const { login } = this.#settings
    try {
      return login && (await this.#post<{ token: string }>('auth/authenticate', login, deadline)).token
    } catch (error) {
      // Credentials are rolled out before authentication is switched on.
      if (messageOf(error).includes('authentication is not enabled')) return undefined
      this.#token = undefined
      throw error
    }
  }

  async #post<Reply>(path: string, body: object, deadline: number, token?: string): Promise<Reply> {
    const { origins } = this.#settings
    const member = this.#member
    const origin = origins[member] as string
    const sentAt = performance.now()
    const signal = AbortSignal.timeout(Math.max(1, Math.ceil(deadline - sentAt)))
    try {
      const reply = await this.#agent.request({
        origin,
        path: `/v3/${path}`,
        method: 'POST',
        headers: { authorization: token },
        body: JSON.stringify(body),
        signal,
      })
      this.clock.observe(String(reply.headers.date), sentAt, performance.now())
      if (!String(reply.headers['content-type']).includes('json')) {
        // etcd refuses some requests in plain text, before they reach its gateway.
        const [reason = ''] = (await reply.body.text()).slice(0, MAX_REASON_LENGTH).split('\n', 1)
        const plain = String(reply.headers['content-type']).startsWith('text/plain') && reply.statusCode !== 404
        throw new Error(
          `HTTP ${reply.statusCode}${plain && reply.statusCode >= 400 ? `: ${reason}` : " from something other than etcd's JSON gateway"}`,
        )
      }
      const answer = (await reply.body.json()) as Reply & { code: number; message?: string }
      if (reply.statusCode !== 200) throw new EtcdError(answer.code, answer.message ?? `HTTP ${reply.statusCode}`)
      return answer
    } catch (cause) {
      if (!isMemberFault(cause)) throw cause
      const error = new Error(`${origin}: ${signal.aborted ? 'no answer in time' : messageOf(cause)}`, { cause })
      if (origins.length > 1 && this.#member === member && !this.#agent.destroyed) {
        this.#member = (member + 1) % origins.length
        this.#options.warn(`moving to the etcd member ${origins[this.#member]} after ${error.message}`)
      }
      throw error
    }
  }
}

function isMemberFault(error: unknown): boolean {
  return (statusOf(error) ?? STATUS.unavailable) === STATUS.unavailable
}
