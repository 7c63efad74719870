import { messageOf } from '../errors.js'
import type { Finding, Store } from '../store/contract.js'
import { fail, ok, warn } from '../store/finding.js'

/** etcd tells the time to the second, so less than this is no finding. */
const SKEW_WARNING_MS = 2000

/** What an open store says of itself, and how far its clock is from this machine's. */
export async function examineStore(store: Store): Promise<Finding[]> {
  const unanswered = (error: unknown): Finding =>
    fail('store', messageOf(error), "Look in the store's own log, and run doctor again.")
  const own = await store.diagnose?.().catch(unanswered)
  return [own ?? [], await clockSkew(store).catch(unanswered)].flat()
}

async function clockSkew(store: Store): Promise<Finding> {
  const before = Date.now()
  const theirs = await store.now()
  const skewMs = Math.round(Math.max(0, theirs - Date.now(), before - theirs))
  const detail = `this machine's clock and the store's are ${skewMs} ms apart`
  if (skewMs < SKEW_WARNING_MS) return ok('clock skew', detail)
  return warn(
    'clock skew',
    detail,
    "Run NTP on both. Leases use the store's clock; back-off, quotas and the history do not.",
  )
}
