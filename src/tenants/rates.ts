import { LRUCache } from 'lru-cache'
import type { Rate } from '../base/units.js'
import type { TenantLimits } from '../config/tenants.js'
import { digest } from '../engine/record/identity.js'
import { type Refusal, refuse } from '../errors.js'
import type { Records } from '../store/records.js'
import { BUCKET, type Draw, draw } from './bucket.js'
import { limitsOf } from './limits.js'

/** A busy instance draws this far ahead, so that few of its requests wait for the store. */
const DRAW_AHEAD_MS = 100
/**
 * An instance may keep this share of a rate's count for as long as it likes, so that a tenant who calls now and then does
 * not cost two trips to the store each time. A burst can exceed the count by that much for each instance.
 */
const RESERVE = { share: 0.02, most: 32 }
/** An empty bucket is not asked again sooner, however high the rate. */
const MIN_EMPTY_MS = 20
/** After its bucket was found empty, a tenant counts as flooding for this long. */
const FLOOD_MS = 1000
const CLOCK_CHECK_MS = 60_000
const NEVER = Number.NEGATIVE_INFINITY
const MAX_TENANTS = 100_000

/** The tokens that this process has drawn for one tenant, and the requests that wait for more. */
interface LocalTokens {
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
  readonly #settings: TenantLimits
  readonly #tokens = new LRUCache<string, LocalTokens>({ max: MAX_TENANTS })
  /** The store's clock less this process's monotonic one. */
  #offsetMs = 0
  #offsetAt = NEVER

  constructor(records: Records, settings: TenantLimits) {
    this.#records = records
    this.#settings = settings
  }

  exhausted(tenant: string): boolean {
    const local = this.#tokens.peek(tenant)
    return local?.tokens === 0 && this.#records.clock.monotonic() < local.emptyUntil + FLOOD_MS
  }

  spend(tenant: string): Refusal | undefined | Promise<Refusal | undefined> {
    const { rate } = limitsOf(this.#settings, tenant)
    if (!rate) return undefined
    const now = this.#records.clock.monotonic()
    const local = this.#tokensOf(tenant)
    // By now the bucket has made up for these tokens, and they would come on top of a full one.
    if (now - local.drawnAt > rate.perMs) local.tokens = Math.min(local.tokens, reserveOf(rate))
    if (local.tokens > 0) {
      local.tokens--
      return undefined
    }
    if (now < local.emptyUntil) return refuse('rate_limited', { retryAfterMs: local.emptyUntil - now })
    return new Promise((resolve) => {
      if (local.waiting.push(resolve) === 1) void this.#serve(tenant, rate, local)
    })
  }

  refund(tenant: string): void {
    const local = this.#tokens.peek(tenant)
    if (local) local.tokens++
  }

  #tokensOf(tenant: string): LocalTokens {
    let local = this.#tokens.get(tenant)
    if (!local) {
      local = { tokens: 0, drawnAt: NEVER, drawn: 0, emptyUntil: NEVER, waiting: [] }
      this.#tokens.set(tenant, local)
    }
    return local
  }

  /** Answers everybody who waits, and never rejects: a request may be holding a claim. */
  async #serve(tenant: string, rate: Rate, local: LocalTokens): Promise<void> {
    const { waiting } = local
    let refusal: Refusal | undefined
    try {
      while (waiting.length > 0 && !refusal) {
        const { granted, nextInMs } = await this.#draw(tenant, rate, local)
        const now = this.#records.clock.monotonic()
        const served = waiting.splice(0, local.tokens + granted)
        local.tokens += granted - served.length
        if (granted > 0) Object.assign(local, { drawn: granted, drawnAt: now })
        for (const resolve of served) resolve(undefined)
        if (nextInMs === 0) continue
        local.emptyUntil = now + Math.max(MIN_EMPTY_MS, nextInMs)
        refusal = refuse('rate_limited', { retryAfterMs: nextInMs })
      }
    } catch (cause) {
      refusal = refuse('store_unavailable', { cause })
    }
    for (const resolve of waiting.splice(0)) resolve(refusal)
  }

  async #draw(tenant: string, rate: Rate, local: LocalTokens): Promise<Draw> {
    const { clock, store } = this.#records
    if (clock.monotonic() - this.#offsetAt > CLOCK_CHECK_MS) {
      this.#offsetMs = (await store.now()) - clock.monotonic()
      this.#offsetAt = clock.monotonic()
    }
    const perMs = Math.min(rate.count / rate.perMs, local.drawn / Math.max(1, clock.monotonic() - local.drawnAt))
    let result: Draw | undefined
    await this.#records.update(`b:${digest(tenant)}`, (head) => {
      const now = clock.monotonic() + this.#offsetMs
      const before = head ? BUCKET.decode(head.value).fields.fullAt : 0
      result = draw(
        before,
        now,
        rate,
        local.waiting.length,
        Math.max(Math.floor(perMs * DRAW_AHEAD_MS), reserveOf(rate)),
      )
      const { granted, fullAt } = result
      return granted > 0 ? { value: BUCKET.encode({ fullAt }), ttlMs: Math.ceil(fullAt - now) + FLOOD_MS } : undefined
    })
    return result as Draw
  }
}

function reserveOf({ count }: Rate): number {
  return Math.min(RESERVE.most, Math.floor(count * RESERVE.share))
}
