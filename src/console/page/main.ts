import { keepToken, SignedOut } from './client.js'
import { byId } from './dom.js'
import { showCurrent, showOutOfDate, showSignIn } from './status.js'
import { loadOverview } from './traffic/overview.js'
import { loadTenants } from './traffic/tenants.js'
import { loadWorklist, watchWorklist } from './work/worklist.js'

const REFRESH_MS = 2000
/** The pause after a refresh is this many times its duration, so an open console adds little load to a busy gateway. */
const REST_FACTOR = 10
const MAX_REST_MS = 15_000
/** A gateway that hangs is reported after this time, well before its request is given up. */
const SLOW_MS = 5000

let timer: number | undefined
let latest = 0

async function refresh(): Promise<void> {
  const turn = ++latest
  const start = performance.now()
  clearTimeout(timer)
  timer = window.setTimeout(() => showOutOfDate('The gateway is slow to answer.'), SLOW_MS)
  // Each part stands alone: a fault in the history must not hide what is in doubt.
  const parts = await Promise.allSettled([loadWorklist(), loadOverview(), loadTenants()])
  if (turn !== latest) return
  clearTimeout(timer)
  const error: Error | undefined = parts.find((part) => part.status === 'rejected')?.reason
  if (error instanceof SignedOut) return showSignIn(error.message)
  if (error) showOutOfDate(error.message)
  else showCurrent()
  for (const part of parts) if (part.status === 'fulfilled') part.value()
  const restMs = Math.min(MAX_REST_MS, Math.max(REFRESH_MS, (performance.now() - start) * REST_FACTOR))
  timer = window.setTimeout(() => document.hidden || refresh(), restMs)
}

function followLink(): Promise<void> {
  const token = new URLSearchParams(location.hash.slice(1)).get('token')
  if (token) keepToken(token)
  history.replaceState(null, '', location.pathname)
  return refresh()
}

byId('sign-in').addEventListener('submit', (event) => {
  event.preventDefault()
  keepToken(byId<HTMLInputElement>('token').value)
  void refresh()
})
byId('range').addEventListener('change', refresh)
document.addEventListener('visibilitychange', () => document.hidden || refresh())
window.addEventListener('hashchange', followLink)
watchWorklist(refresh)
void followLink()
