import { LRUCache } from 'lru-cache'
import type { TenantSettings } from '../config/fleet.js'
import { type Refusal, refuse } from '../errors.js'
import { digest } from '../operations/identity.js'
import type { Records } from '../store/records.js'
import type { Rate } from '../units.js'
import { BUCKET, type Draw, draw } from './bucket.js'
import { limitsOf } from './limits.js'

/** A busy instance draws this far ahead, so that few of its requests wait for the store. */
const DRAW_AHEAD_MS = 100
/** An empty bucket is not asked again sooner, however high the rate. */
const MIN_EMPTY_MS = 20
/** After its bucket was found empty, a tenant counts as flooding for this long. */
const FLOOD_MS = 1000
const CLOCK_CHECK_MS = 60_000
const MAX_PURSES = 100_000

/** The tokens that this process has drawn for one tenant, and the requests that wait for more. */
interface Purse {
  tokens: number
  drawnAt: number
  /** How many tokens the last draw gave. */
  drawn: number
  emptyUntil: number
  readonly waiting: ((refusal: Refusal | undefined) => void)[]
}

/** The rate budgets. Every token comes out of one bucket in the store, so more instances do not mean more tokens. */
export class Rates {
  readonly #records: Records
  readonly #settings: TenantSettings
  readonly #purses = new LRUCache<string, Purse>({ max: MAX_PURSES })
  /** The store's clock less this machine's. */
  #offsetMs = 0
  #offsetAt = Number.NEGATIVE_INFINITY

  constructor(records: Records, settings: TenantSettings) {
    this.#records = records
    this.#settings = settings
  }

  exhausted(tenant: string): boolean {
    const purse = this.#purses.peek(tenant)
    return purse?.tokens === 0 && this.#records.clock.now() < purse.emptyUntil + FLOOD_MS
  }

  spend(tenant: string): Refusal | undefined | Promise<Refusal | undefined> {
    const { rate } = limitsOf(this.#settings, tenant)
    if (!rate) return undefined
    const now = this.#records.clock.now()
    const purse = this.#purseOf(tenant)
    // By now the bucket has made up for these tokens, and they would come on top of a full one.
    if (now - purse.drawnAt > rate.perMs) purse.tokens = 0
    if (purse.tokens > 0) {
      purse.tokens--
      return undefined
    }
    if (now < purse.emptyUntil) return limited(purse.emptyUntil - now)
    return new Promise((resolve) => {
      if (purse.waiting.push(resolve) === 1) void this.#serve(tenant, rate, purse)
    })
  }

  refund(tenant: string): void {
    const purse = this.#purses.peek(tenant)
    if (purse) purse.tokens++
  }

  #purseOf(tenant: string): Purse {
    let purse = this.#purses.get(tenant)
    if (!purse) {
      purse = { tokens: 0, drawnAt: 0, drawn: 0, emptyUntil: 0, waiting: [] }
      this.#purses.set(tenant, purse)
    }
    return purse
  }

  /** Answers everybody who waits, and never rejects: a request may be holding a claim. */
  async #serve(tenant: string, rate: Rate, purse: Purse): Promise<void> {
    const { waiting } = purse
    let refusal: Refusal | undefined
    try {
      while (waiting.length > 0 && !refusal) {
        const { granted, nextInMs } = await this.#draw(tenant, rate, purse)
        const now = this.#records.clock.now()
        const served = waiting.splice(0, purse.tokens + granted)
        purse.tokens += granted - served.length
        if (granted > 0) Object.assign(purse, { drawn: granted, drawnAt: now })
        for (const resolve of served) resolve(undefined)
        if (nextInMs === 0) continue
        purse.emptyUntil = now + Math.max(MIN_EMPTY_MS, nextInMs)
        refusal = limited(nextInMs)
      }
    } catch (cause) {
      refusal = refuse('store_unavailable', { cause })
    }
    for (const resolve of waiting.splice(0)) resolve(refusal)
  }

  async #draw(tenant: string, rate: Rate, purse: Purse): Promise<Draw> {
    const { clock, store } = this.#records
    if (Math.abs(clock.now() - this.#offsetAt) > CLOCK_CHECK_MS) {
      this.#offsetMs = (await store.now()) - clock.now()
      this.#offsetAt = clock.now()
    }
    const perMs = Math.min(rate.count / rate.perMs, purse.drawn / Math.max(1, clock.now() - purse.drawnAt))
    let result: Draw | undefined
    await this.#records.update(`b:${digest(tenant)}`, (head) => {
      const now = clock.now() + this.#offsetMs
      const before = head ? BUCKET.decode(head.value).fields.fullAt : 0
      result = draw(before, now, rate, purse.waiting.length, Math.floor(perMs * DRAW_AHEAD_MS))
      const { granted, fullAt } = result
      return granted > 0 ? { value: BUCKET.encode({ fullAt }), ttlMs: Math.ceil(fullAt - now) + FLOOD_MS } : undefined
    })
    return result as Draw
  }
}

function limited(retryAfterMs: number): Refusal {
  return refuse('rate_limited', { retryAfterMs })
}
