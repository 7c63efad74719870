import type { Server } from 'node:http'
import { repeat, WarnOnce } from '../../../base/async/background.js'
import { groupsOf } from '../../../base/groups.js'
import type { Engine } from '../../../engine/engine.js'
import { decodeRecord } from '../../../engine/record/codec.js'
import { recordId } from '../../../engine/record/identity.js'
import { KEPT_LIST, KEPT_PREFIX } from '../../../engine/record/kept.js'
import type { Meta } from '../../../engine/record/record.js'
import type { Head } from '../../../store/contract.js'
import type { Route } from '../../routes/route.js'
import { Router } from '../../routes/router.js'
import { sendInMemory } from '../../server/in-memory.js'
import type { KeptRequest, Keyring } from './keyring.js'
import { editTo, KEPT, type Kept, keptFor, nextStep } from './record.js'

/** The server of this process that has the guard for a request, once that is known. */
export type ServerFor = (request: KeptRequest) => Server | undefined

/** Sends one copy, as if its sender had. Resolves to the answer, if there was one. */
type Send = () => Promise<Meta | undefined>

const ROUND_MS = 500
/** The whole list is read each round, so a long one is read less often. */
const PAUSE_MS_PER_RECORD = 1
const MAX_LISTED = 20_000
const PAGE = 256
const MAX_SENDING = 16

export interface ResenderOptions {
  readonly engine: Engine
  readonly routes: readonly Route[]
  readonly serverFor: ServerFor
  readonly warn: (message: string) => void
}

/** Watches the operations of kept deliveries. A delivery goes in through the guard, whose claim lets it run only once. */
export class Resender {
  /** Kept deliveries in the whole store, as of the last round. */
  count = 0
  readonly #options: ResenderOptions
  readonly #keyring: Keyring
  readonly #router = new Router<Route>()
  readonly #stopRounds: () => Promise<void>
  readonly #sending = new Map<string, Promise<void>>()
  readonly #stuck: WarnOnce
  #roundAt = 0
  #closed = false

  constructor(options: ResenderOptions, keyring: Keyring) {
    this.#keyring = keyring
    this.#options = options
    for (const route of options.routes) this.#router.add(route)
    this.#stuck = new WarnOnce(options.warn, 'A kept delivery could not be delivered yet')
    // A store that is down is reported by the engine.
    this.#stopRounds = repeat(options.engine.records.clock, ROUND_MS, () => this.#round().catch(() => {}))
  }

  async close(): Promise<void> {
    this.#closed = true
    await this.#stopRounds()
    await Promise.all(this.#sending.values())
  }

  async #round(): Promise<void> {
    const { clock, store } = this.#options.engine.records
    if (clock.monotonic() < this.#roundAt) return
    const ids = await store.due(KEPT_LIST, MAX_LISTED)
    this.count = ids.length
    this.#roundAt = clock.monotonic() + ids.length * PAUSE_MS_PER_RECORD
    for (const some of groupsOf(ids, PAGE)) {
      if (this.#closed) return
      const page = some.filter((id) => !this.#sending.has(id))
      const ready = await Promise.all(
        page.map((id) => this.#tend(id).catch((error: unknown) => this.#stuck.raise(error))),
      )
      for (const [at, head] of ready.entries()) if (head) await this.#start(page[at] as string, head)
    }
  }

  /** Resolves to the record's head if its delivery is to be sent now. */
  async #tend(id: string): Promise<Head | undefined> {
    const { engine, routes, warn } = this.#options
    const { records, deployment } = engine
    const head = await records.read(id)
    if (!head) return undefined
    const kept = KEPT.decode(head.value).fields
    const isOthers = deployment && kept.deployment && deployment !== kept.deployment
    if (isOthers || !routes.some((route) => route.id === kept.route)) return undefined
    const step = nextStep(kept, head.ageMs, await this.#operationOf(id), records.clock.now())
    if (step.kind === 'track') await this.#write(id, head.stamp, keptFor(step.doubt, kept.copies, records.clock.now()))
    if (step.kind === 'remove' && (await this.#write(id, head.stamp, undefined)) && step.lost) {
      warn(
        `The kept delivery of operation ${id.slice(KEPT_PREFIX.length)} on route ${kept.route} is dropped: ${step.lost}.`,
      )
    }
    return step.kind === 'send' ? head : undefined
  }

  async #start(id: string, head: Head): Promise<void> {
    while (this.#sending.size >= MAX_SENDING) await Promise.race(this.#sending.values())
    if (this.#closed) return
    const sending = this.#send(id, head)
      .catch((error: unknown) => this.#stuck.raise(error))
      .finally(() => this.#sending.delete(id))
    this.#sending.set(id, sending)
  }

  async #send(id: string, head: Head): Promise<void> {
    const kept = KEPT.decode(head.value).fields
    const copies = await this.#open(id, kept)
    // An instance that cannot send it leaves the record as it is, for one that can.
    if (copies.length === 0) return
    const firstTryAt = kept.firstTryAt ?? this.#options.engine.records.clock.now()
    const stamp = await this.#write(id, head.stamp, { ...kept, tries: kept.tries + 1, firstTryAt })
    if (!stamp || !(await this.#isFree(id))) return
    let status: number | undefined
    for (const send of copies) {
      status = (await send())?.status
      if (!(await this.#isFree(id))) return
      // The original sender would stop after a 2xx, so the kept delivery is removed even though the key is free.
      if (status !== undefined && status < 300) return void (await this.#write(id, stamp, undefined))
    }
    throw new Error(`route ${kept.route} answered ${status ?? 'nothing'}`)
  }

  /** The copies that this instance can send. */
  async #open(id: string, kept: Kept): Promise<Send[]> {
    const { engine, serverFor } = this.#options
    const sends: Send[] = []
    for (const name of kept.copies) {
      const part = (await engine.records.read(id, [name]))?.parts[0]
      const request = part && (await this.#keyring.decrypt(part))
      if (part && !request)
        this.#stuck.raise(`this instance has none of the secrets that open it, on route ${kept.route}`)
      const resending = request && this.#router.match(request.method, request.url)?.resending
      const server = request && serverFor(request)
      if (!request || !resending || !server) continue
      const { headers, body } = request
      sends.push(async () =>
        sendInMemory(server, { ...request, headers: { ...headers, ...(await resending.renew(headers, body)) } }),
      )
    }
    return sends
  }

  /** Whether the key is free, and not because it was forgotten. */
  async #isFree(id: string): Promise<boolean> {
    const head = await this.#operationOf(id)
    const record = head && decodeRecord(head.value)
    return !record || (record.state === 'released' && record.identity.route !== '')
  }

  #operationOf(id: string): Promise<Head | undefined> {
    return this.#options.engine.records.read(recordId(id.slice(KEPT_PREFIX.length)))
  }

  /** Resolves to the new stamp, unless somebody else has written first. */
  #write(id: string, expect: string, kept: Kept | undefined): Promise<string | undefined> {
    return this.#options.engine.records.tryWrite(id, expect, editTo(kept))
  }
}
