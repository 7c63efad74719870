import type { Attention, Overview, Tenants } from '../views.js'
import { keepToken, read, SignedOut } from './client.js'
import { byId } from './dom.js'
import { showAttention, showOverview, showTenants } from './panels.js'
import { drawPlots } from './plots.js'

const REFRESH_MS = 2000
/** A refresh rests this many times as long as it took, so an open console never weighs on a busy gateway. */
const REST_FACTOR = 10
const MAX_REST_MS = 15_000

let timer: number | undefined
let latest = 0

async function refresh(): Promise<void> {
  const turn = ++latest
  const start = performance.now()
  clearTimeout(timer)
  const since = (document.querySelector('[name=since]:checked') as HTMLInputElement).value
  // Each part stands alone: a fault in the history must not hide what is in doubt.
  const parts = await Promise.allSettled([
    read<Overview>('overview', { since }),
    read<Attention>('attention'),
    read<Tenants>('tenants'),
  ])
  if (turn !== latest) return
  const error: Error | undefined = parts.find((part) => part.status === 'rejected')?.reason
  if (error instanceof SignedOut) return showState(false, error.message)
  showState(true, error ? `Not all of this page is current. ${error.message}` : '')
  const [overview, attention, tenants] = parts
  if (overview.status === 'fulfilled') {
    showOverview(overview.value)
    drawPlots(overview.value.plot, overview.value.now)
  }
  if (attention.status === 'fulfilled') showAttention(attention.value)
  if (tenants.status === 'fulfilled') showTenants(tenants.value)
  const restMs = Math.min(MAX_REST_MS, Math.max(REFRESH_MS, (performance.now() - start) * REST_FACTOR))
  timer = window.setTimeout(() => document.hidden || refresh(), restMs)
}

function showState(signedIn: boolean, problem: string): void {
  byId('main').hidden = !signedIn
  byId('range').hidden = !signedIn
  byId('sign-in').hidden = signedIn
  byId('problem').hidden = !problem
  byId('problem').textContent = problem
  if (!signedIn) byId('token').focus()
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
byId('dialog').addEventListener('close', refresh)
document.addEventListener('visibilitychange', () => document.hidden || refresh())
window.addEventListener('hashchange', followLink)
void followLink()
