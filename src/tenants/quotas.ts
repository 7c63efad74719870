import { repeat, WarnOnce } from '../base/async/background.js'
import { groupsOf } from '../base/groups.js'
import type { TenantLimits } from '../config/tenants.js'
import { type Refusal, refuse } from '../errors.js'
import type { Records } from '../store/records.js'
import { Account } from './account.js'
import { EVERYONE, lotExpiry } from './ledger.js'
import { limitsOf } from './limits.js'

const TICK_MS = 250
/** How long one instance may be unaware of what another has stored, and the other way round. */
const SYNC_MS = 500
/** With more active tenants than this allows, each waits longer for its turn and the store's load stays the same. */
const MAX_SYNCS_PER_TICK = 125
const IDLE_MS = 60_000
/** Tenants that were active in one process in the last minute. */
const MAX_ACCOUNTS = 200_000

/** The storage quotas. Requests are judged from memory, and a timer keeps that in step with the store. */
export class Quotas {
  readonly #records: Records
  readonly #settings: TenantLimits
  readonly #stale: WarnOnce
  readonly #everyone: Account
  /** In the order of their turns. */
  readonly #accounts = new Map<string, Account>()
  readonly #stopSyncing: () => Promise<void>

  constructor(records: Records, settings: TenantLimits, warn: (message: string) => void) {
    this.#records = records
    this.#settings = settings
    this.#stale = new WarnOnce(warn, 'Storage quotas are not up to date')
    this.#everyone = new Account(records, EVERYONE, settings.global_quota?.bytes)
    this.#stopSyncing = repeat(records.clock, TICK_MS, () => this.#sync(this.#due()))
  }

  exhausted(tenant: string): boolean {
    return Math.max(this.#everyone.roomAt, this.#accounts.get(tenant)?.roomAt ?? 0) > this.#records.clock.now()
  }

  /** It waits for the store only for a tenant that this process has not seen lately. */
  check(tenant: string): Refusal | undefined | Promise<Refusal | undefined> {
    if (this.#accounts.size >= MAX_ACCOUNTS && !this.#accounts.has(tenant)) return refuse('overloaded')
    const account = this.#account(tenant)
    if (account.known && this.#everyone.known) return this.#judge(account)
    return Promise.all([account, this.#everyone].map((each) => each.known || each.sync())).then(
      () => this.#judge(account),
      (cause: unknown) => refuse('store_unavailable', { cause }),
    )
  }

  charge(tenant: string, bytes: number, windowMs: number): void {
    const expiresAt = lotExpiry(this.#records.clock.now(), windowMs)
    this.#account(tenant).add(expiresAt, bytes)
    this.#everyone.add(expiresAt, bytes)
  }

  /** Tells the store of what it has not heard yet. */
  async close(): Promise<void> {
    await this.#stopSyncing()
    const owing = [this.#everyone, ...this.#accounts.values()].filter((account) => account.owes)
    for (const some of groupsOf(owing, MAX_SYNCS_PER_TICK)) {
      await this.#sync(some)
      if (this.#stale.standing) break
    }
  }

  #judge(account: Account): Refusal | undefined {
    const retryAfterMs = Math.max(account.roomAt, this.#everyone.roomAt) - this.#records.clock.now()
    if (retryAfterMs <= 0) return undefined
    const whose = account.roomAt >= this.#everyone.roomAt ? "This tenant's" : 'The global'
    const detail = `${whose} storage quota is used up until older answers expire. Retry later with the same key.`
    return refuse('quota_exceeded', { detail, retryAfterMs })
  }

  #account(tenant: string): Account {
    const now = this.#records.clock.monotonic()
    let account = this.#accounts.get(tenant)
    if (!account) {
      account = new Account(this.#records, tenant, limitsOf(this.#settings, tenant).quota?.bytes)
      account.syncedAt = now
      this.#accounts.set(tenant, account)
    }
    account.activeAt = now
    return account
  }

  #due(): Account[] {
    const now = this.#records.clock.monotonic()
    const due: Account[] = []
    const isDue = (account: Account): boolean => now - account.syncedAt >= SYNC_MS
    if (isDue(this.#everyone)) due.push(this.#everyone)
    for (const [tenant, account] of this.#accounts) {
      if (due.length >= MAX_SYNCS_PER_TICK || !isDue(account)) break
      this.#accounts.delete(tenant)
      if (!account.owes && now - account.activeAt > IDLE_MS) continue
      account.syncedAt = now
      this.#accounts.set(tenant, account)
      due.push(account)
    }
    if (due[0] === this.#everyone) this.#everyone.syncedAt = now
    return due
  }

  async #sync(accounts: readonly Account[]): Promise<void> {
    if (accounts.length === 0) return
    const results = await Promise.allSettled(accounts.map((account) => account.sync()))
    const failure = results.find((result) => result.status === 'rejected')
    if (failure) this.#stale.raise(failure.reason)
    else this.#stale.withdraw()
  }
}
