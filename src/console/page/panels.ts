import type { Attention, Overview, Tenants } from '../views.js'
import { inspectOperation, inspectSession } from './dialogs.js'
import { byId, type Child, element, fill, table } from './dom.js'
import { count, moment, percent, size } from './format.js'

export function showOverview({ version, store, listen, recording, figures, routes, conflicts }: Overview): void {
  fill('about', `${version} · ${store} · all instances`)
  byId('welcome').hidden = figures.executed + figures.replayed + figures.refused + figures.events_enqueued > 0
  fill(
    'welcome',
    ...(recording ? welcome(listen) : ['The history is off, so there are no figures. See telemetry.history.']),
  )
  fill(
    'figures',
    figure('Executed', count(figures.executed), `${count(figures.billable)} billable`),
    figure('Duplicates stopped', count(figures.replayed), 'got the first answer'),
    figure('Replay share', percent(figures.replay_share), 'of protected requests'),
    figure('Conflicts', count(figures.conflicts), `of ${count(figures.refused)} refusals`),
    figure('Unprotected', count(figures.unprotected), 'no key, or failed open'),
    figure('Events deduplicated', count(figures.events_deduped), `${count(figures.events_enqueued)} enqueued`),
  )
  fill(
    'conflicts',
    table(conflicts, 'No key has been used again for a different request.', [
      ['When', ({ at }) => moment(at)],
      ['Code', ({ code }) => code],
      ['Route', ({ route }) => route],
      ['Tenant', ({ tenant }) => tenant],
      ['Request id', ({ request_id: id = '' }) => element('code', {}, id)],
      ['Operation', ({ operation }) => (operation ? operationButton(operation) : '')],
    ]),
  )
  fill(
    'routes',
    table(routes, '', [
      [
        'Route',
        ({ id, warnings }) =>
          element(
            'div',
            {},
            id,
            ...warnings.map((text) => element('div', { className: 'bad' }, `⚠ This route ${text}`)),
          ),
      ],
      ['Match', ({ match }) => element('code', {}, match)],
      ['Risk', ({ risk }) => risk ?? '–'],
      ['Key', (route) => (route.requires_idempotency ? 'required' : 'optional')],
      ['TTL', ({ ttl }) => ttl],
      ['Schema', (route) => route.schema_version],
      ['Store down', (route) => route.on_store_down],
      ['Executed', ({ executed }) => count(executed), 'number'],
      ['Replayed', ({ replayed }) => count(replayed), 'number'],
      ['Unprotected', ({ unprotected }) => count(unprotected), 'number'],
    ]),
  )
}

export function showAttention({ operations, sessions, more }: Attention): void {
  const waiting = operations.length + sessions.length
  document.title = waiting > 0 ? `(${waiting}${more ? '+' : ''}) Onceward` : 'Onceward'
  byId('more').hidden = !more
  fill(
    'operations',
    table(operations, 'None. An operation is listed here when it may have run and its answer is not known.', [
      ['Started', (row) => moment(row.started_at)],
      ['Route', ({ route = '' }) => route],
      ['Tenant', ({ tenant = '' }) => tenant],
      ['Why', ({ outcome }) => element('span', { className: 'bad' }, outcome.replace('_', ' '))],
      ['Resolve', ({ hash }) => operationButton(hash)],
    ]),
  )
  fill(
    'sessions',
    table(sessions, 'None. A session is listed here when a turn is in doubt, or an event cannot be answered.', [
      ['Session', ({ sessionKey }) => sessionKey],
      ['Tenant', ({ tenant }) => tenant],
      [
        'Why',
        ({ state }) => element('span', { className: 'bad' }, state === 'parked' ? 'turn in doubt' : 'dead letters'),
      ],
      ['Waiting', (row) => count(row.pending + row.deadLetters), 'number'],
      [
        'Resolve',
        (row) => button(`Inspect session ${row.sessionKey} of ${row.tenant}`, 'Inspect', () => inspectSession(row)),
      ],
    ]),
  )
}

export function showTenants({ count: all, counts_bytes: countsBytes, busiest }: Tenants): void {
  fill('tenant-count', `today, UTC${all > busiest.length ? `; the busiest ${busiest.length} of ${count(all)}` : ''}`)
  fill(
    'tenants',
    table(busiest, 'No tenant has sent a protected request in the last 7 days.', [
      ['Tenant', ({ tenant }) => tenant],
      ['Stored', (row) => (countsBytes ? stored(row.used_bytes, row.quota_bytes) : 'no quota')],
      ['Rate limit', ({ rate }) => rate ?? '–'],
      ['Billable', ({ today }) => count(today.executed), 'number'],
      ['Replayed', ({ today }) => count(today.replayed), 'number'],
      [
        'Replay share',
        ({ today }) => percent(today.replayed && today.replayed / (today.replayed + today.executed)),
        'number',
      ],
      ['Refused', ({ today }) => count(today.refused), 'number'],
      ['Billable a day, 7-day average', (row) => count(row.average_7d), 'number'],
    ]),
  )
}

function welcome(listen: string): Child[] {
  const command = `curl -i http://${listen}/YOUR/PATH -H 'Idempotency-Key: my-first-onceward-operation' -d '{}'`
  return [
    element('h2', {}, 'No protected requests in this time'),
    element('p', {}, 'Send this twice. The upstream is called once, and the second answer is a replay.'),
    element('pre', {}, command),
  ]
}

function figure(title: string, value: string, note: string): HTMLElement {
  return element('div', { className: 'card figure' }, title, element('strong', {}, value), element('small', {}, note))
}

function button(ariaLabel: string, text: Child, onclick: () => void): HTMLElement {
  return element('button', { ariaLabel, onclick }, text)
}

function operationButton(hash: string): HTMLElement {
  return button(`Inspect operation ${hash}`, element('code', {}, hash.slice(0, 8)), () => inspectOperation(hash))
}

function stored(usedBytes: number, quotaBytes: number | undefined): Child {
  if (quotaBytes === undefined) return size(usedBytes)
  const meter = element('meter', { value: usedBytes / quotaBytes, high: 0.8, ariaLabel: 'Share of the quota' })
  return element('span', {}, meter, `${size(usedBytes)} of ${size(quotaBytes)}`)
}
