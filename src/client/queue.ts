import { lazy } from '../base/async/lazy.js'
import { isSecretHeader } from '../base/secret-headers.js'
import { ConfigError, FormatError, OncewardError, refuse } from '../errors.js'
import { mayRetry } from './answers.js'
import { decodeEntry, encodeEntry, type QueuedRequest, type QueueStorage } from './entry.js'
import { createFetch, type KeyedFetch, NoAnswerError, requestOf } from './fetch.js'
import { ensureKey, KEY_HEADER, newKey } from './keys.js'

const MAX_BODY_BYTES = 20 * 1024 * 1024
/** A server's default window. After it, a key whose answer was lost would run again. */
const DEFAULT_MAX_AGE_MS = 48 * 3_600_000
/** Headers that must not be stored, beyond those by which a server tells its callers apart. */
const ALSO_SECRET = /authorization|cookie|api-?key|(access|auth|session)-token|secret|password/
/** Challenges that pass when the user signs in again: to the server, to a proxy, or to the network. */
const SIGN_IN_STATUSES = new Set([401, 407, 511])
const ORDER_DIGITS = 17

/**
 * The options of an `OfflineQueue`.
 *
 * @example
 * new OfflineQueue({ storage: indexedDbStorage(), headers: () => ({ authorization: `Bearer ${token}` }) })
 */
export interface QueueOptions {
  readonly storage: QueueStorage
  /** What sends each request. Default: `createFetch()`. */
  readonly fetch?: KeyedFetch | undefined
  /** Headers that are added when a request is sent, and are never stored: credentials belong here. */
  readonly headers?: (() => HeadersInit | Promise<HeadersInit>) | undefined
  /** An older request is held back. Keep it within the server's `ttl`. Default: 48 hours. */
  readonly maxAgeMs?: number | undefined
}

/**
 * A request in the queue.
 *
 * @example
 * const { id, state } = await queue.enqueue(url, { method: 'POST', body })
 */
export interface Queued {
  readonly id: string
  readonly key: string
  readonly method: string
  readonly url: string
  /** Only a `waiting` request is sent. The others stay until `retry`, `retryAsNew` or `discard`. */
  readonly state: 'waiting' | 'refused' | 'expired'
  readonly refusedWith: number | undefined
}

/**
 * An entry that is damaged, or was written by a newer version. It stays until it is discarded.
 *
 * @example
 * for (const item of await queue.list()) if (item.state === 'unreadable') console.error(item.error)
 */
export interface Unreadable {
  readonly id: string
  readonly state: 'unreadable'
  readonly error: Error
}

/**
 * What one flush did.
 *
 * @example
 * const { answered, heldBack, stoppedBy } = await queue.flush()
 */
export interface Flushed {
  /** A success has left the queue. Any other answer has set its request aside as `refused`. */
  readonly answered: { readonly request: Queued; readonly response: Response }[]
  /** The requests that were not sent because they are `refused`, `expired` or `unreadable`. */
  readonly heldBack: (Queued | Unreadable)[]
  /** Why the flush stopped at a request that is still waiting, if it did. */
  readonly stoppedBy: Response | NoAnswerError | undefined
}

/**
 * Requests that wait for a connection. Tabs and processes may share its storage without a lock: each sends the
 * requests in order and under their own keys, so the server sees another's as duplicates. By default a
 * request that is 48 hours old is held back.
 *
 * @example
 * const queue = new OfflineQueue({ storage: indexedDbStorage() })
 * await queue.enqueue('/v1/charges', { method: 'POST', body: '{"cents":1999}' })
 * addEventListener('online', () => queue.flush())
 */
export class OfflineQueue {
  readonly #options: QueueOptions
  readonly #storage: QueueStorage
  readonly #fetch: KeyedFetch
  /** When this process first saw each key, by both clocks. The wall clock may be set back afterwards. */
  readonly #firstSeen = new Map<string, { readonly key: string; readonly ageMs: number; readonly at: number }>()
  #lastOrder = 0
  readonly #storedOrder = lazy(async (): Promise<number> => {
    const ids = await this.#storage.ids()
    return ids.reduce((last, id) => Math.max(last, Number(id.slice(0, ORDER_DIGITS)) || 0), 0)
  })
  #flushing: Promise<unknown> = Promise.resolve()

  constructor(options: QueueOptions) {
    if (!options?.storage) throw new ConfigError('The queue needs a storage: fileStorage(path) or indexedDbStorage().')
    this.#options = options
    this.#storage = options.storage
    this.#fetch = options.fetch ?? createFetch()
  }

  /** Gives the request its key. Resolves when both would survive a crash. */
  async enqueue(input: string | URL | Request, init?: RequestInit): Promise<Queued> {
    const request = requestOf(input, init)
    const { method, url } = request
    if (method === 'GET' || method === 'HEAD') throw new ConfigError(`A ${method} cannot be queued. Name a method.`)
    const headers = new Headers(request.headers)
    const key = ensureKey(headers)
    headers.delete(KEY_HEADER)
    const credential = [...headers.keys()].find((name) => isSecretHeader(name) || ALSO_SECRET.test(name))
    if (credential) throw new ConfigError(`The ${credential} header would be stored. Use the queue's headers option.`)
    const id = await this.#nextId()
    const body = new Uint8Array(await request.arrayBuffer())
    if (body.length > MAX_BODY_BYTES) {
      throw new OncewardError(refuse('body_too_large', { detail: 'A queued request may have 20 MiB at most.' }))
    }
    const entry = { key, nextKey: newKey(), keyedAt: Date.now(), method, url, headers: [...headers], body }
    await this.#storage.put(id, encodeEntry(entry))
    return this.#describe(id, entry)
  }

  /** Sends the waiting requests, oldest first. It stops at one that may succeed later, so that none overtakes it. */
  flush(): Promise<Flushed> {
    const flushed = this.#flushing.then(() => this.#flush())
    this.#flushing = flushed.catch(() => {})
    return flushed
  }

  /** Every request and its state, oldest first. */
  async list(): Promise<(Queued | Unreadable)[]> {
    const list: (Queued | Unreadable)[] = []
    for await (const [item] of this.#entries()) list.push(item)
    return list
  }

  /** Makes a `refused` request wait again under its own key, so it cannot happen twice. */
  async retry(id: string): Promise<Queued | undefined> {
    const bytes = await this.#storage.get(id)
    if (!bytes) return undefined
    const entry = { ...decodeEntry(bytes), refusedWith: undefined }
    await this.#storage.put(id, encodeEntry(entry))
    return this.#describe(id, entry)
  }

  /** Makes a `refused` or `expired` request wait again, under a new key. The operation may then happen twice. */
  async retryAsNew(id: string): Promise<Queued | undefined> {
    const bytes = await this.#storage.get(id)
    if (!bytes) return undefined
    let entry = decodeEntry(bytes)
    if (this.#describe(id, entry).state !== 'waiting') {
      entry = { ...entry, key: entry.nextKey, nextKey: newKey(), keyedAt: Date.now(), refusedWith: undefined }
      await this.#storage.put(id, encodeEntry(entry))
    }
    return this.#describe(id, entry)
  }

  /** Removes a request. False if it was not there. */
  discard(id: string): Promise<boolean> {
    this.#firstSeen.delete(id)
    return this.#storage.remove(id)
  }

  /** Ids sort in the order of queueing, even if the clock was set back after the last one was stored. */
  async #nextId(): Promise<string> {
    const stored = await this.#storedOrder()
    this.#lastOrder = Math.max(this.#lastOrder + 1, stored + 1, Date.now() * 1000)
    return `${String(this.#lastOrder).padStart(ORDER_DIGITS, '0')}-${newKey().slice(-12)}`
  }

  async #flush(): Promise<Flushed> {
    const flushed: Flushed = { answered: [], heldBack: [], stoppedBy: undefined }
    for await (const [item, entry] of this.#entries()) {
      if (!entry || item.state !== 'waiting') {
        flushed.heldBack.push(item)
        continue
      }
      const response = await this.#send(entry)
      if (response instanceof NoAnswerError || SIGN_IN_STATUSES.has(response.status) || mayRetry(response)) {
        return { ...flushed, stoppedBy: response }
      }
      const settled = response.ok ? entry : { ...entry, refusedWith: response.status }
      const request = this.#describe(item.id, settled)
      if (await this.#settle(item.id, settled)) flushed.answered.push({ request, response })
    }
    return flushed
  }

  async #send({ key, method, url, headers: stored, body }: QueuedRequest): Promise<Response | NoAnswerError> {
    const headers = new Headers(stored)
    for (const [name, value] of new Headers(await this.#options.headers?.())) headers.set(name, value)
    headers.set(KEY_HEADER, key)
    return this.#fetch(url, { method, headers, body }).catch((error: unknown) => {
      if (error instanceof NoAnswerError) return error
      throw error
    })
  }

  /** False when another flush, or the user, has dealt with the request meanwhile. */
  async #settle(id: string, entry: QueuedRequest): Promise<boolean> {
    if (entry.refusedWith === undefined) return this.discard(id)
    const bytes = await this.#storage.get(id)
    const current = bytes && decodeEntry(bytes)
    if (current?.key !== entry.key || current.refusedWith !== undefined) return false
    await this.#storage.put(id, encodeEntry(entry))
    return true
  }

  /** Each is read only when its turn comes, so that one that has gone meanwhile is not sent. */
  async *#entries(): AsyncGenerator<[Queued | Unreadable, QueuedRequest?]> {
    for (const id of (await this.#storage.ids()).sort()) {
      const bytes = await this.#storage.get(id)
      if (bytes) yield this.#read(id, bytes)
    }
  }

  #read(id: string, bytes: Uint8Array<ArrayBuffer>): [Queued | Unreadable, QueuedRequest?] {
    try {
      const entry = decodeEntry(bytes)
      return [this.#describe(id, entry), entry]
    } catch (error) {
      if (!(error instanceof FormatError)) throw error
      return [{ id, state: 'unreadable', error }]
    }
  }

  /** The greater of what the two clocks say. A time in the future shows a clock that is wrong by at least that much. */
  #ageMs(id: string, key: string, keyedAt: number): number {
    const ageMs = Math.abs(Date.now() - keyedAt)
    const first = this.#firstSeen.get(id)
    if (first?.key === key) return Math.max(ageMs, first.ageMs + performance.now() - first.at)
    this.#firstSeen.set(id, { key, ageMs, at: performance.now() })
    return ageMs
  }

  #describe(id: string, { key, method, url, keyedAt, refusedWith }: QueuedRequest): Queued {
    const expired = this.#ageMs(id, key, keyedAt) >= (this.#options.maxAgeMs ?? DEFAULT_MAX_AGE_MS)
    const state = refusedWith !== undefined ? 'refused' : expired ? 'expired' : 'waiting'
    return { id, key, method, url, state, refusedWith }
  }
}
