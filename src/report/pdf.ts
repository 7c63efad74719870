import { formatDuration } from '../base/units.js'
import { type ErrorCode, PROBLEMS } from '../errors.js'
import { drawChart, utc } from './chart.js'
import type { Facts } from './facts.js'
import type { Figures } from './figures.js'
import { INK, MARGIN, Sheet, WIDTH } from './sheet.js'

const TITLE = 'Onceward report'
const TILES_IN_ROW = 5
const TILE_HEIGHT = 36

export function renderReport(facts: Facts, font: string | undefined): Promise<Buffer> {
  const sheet = new Sheet(TITLE, font)
  const period = `${utc(facts.from)} to ${utc(facts.to)} UTC`
  sheet.style('bold', 18).text(TITLE).moveDown(0.15)
  sheet.line(`${period}, all instances`, INK.text)
  sheet.line(
    `Gateway build ${facts.gateway_build} · Redis Lua script version ${facts.lua_script_version} · lease ${facts.lease}`,
  )
  sheet.line(`Store ${facts.store} · namespace ${facts.namespace}`)
  drawTiles(sheet, facts.figures)
  const step = formatDuration(facts.plot.step_ms)
  drawChart(sheet, `Traffic, per ${step}`, facts.plot, { Executed: 'executed', 'Duplicates stopped': 'replayed' })
  drawChart(sheet, 'Time at p99, in ms', facts.plot, { Store: 'store_p99_ms', Upstream: 'upstream_p99_ms' })
  for (const section of [listRoutes, listRefusals, listConflicts, listTenants]) section(sheet, facts)
  return sheet.finish(`${TITLE}, ${period}`)
}

function count(value: number): string {
  return value.toLocaleString('en-US', { maximumFractionDigits: 1 })
}

function drawTiles(sheet: Sheet, figures: Figures): void {
  const tiles = Object.entries({
    Executed: count(figures.executed),
    'Duplicates stopped': count(figures.replayed),
    'Replay share': `${count((figures.replay_share ?? 0) * 100)}%`,
    Billable: count(figures.billable),
    'Events deduplicated': count(figures.events_deduped),
    Conflicts: count(figures.conflicts),
    Unprotected: count(figures.unprotected),
    'Fell into doubt': count(figures.fell_in_doubt),
    'Checksum mismatches': count(figures.checksum_mismatches),
    Evictions: count(figures.evictions),
  })
  const top = sheet.document.y + 10
  for (const [index, [label, value]] of tiles.entries()) {
    const x = MARGIN + ((index % TILES_IN_ROW) * WIDTH) / TILES_IN_ROW
    const y = top + Math.floor(index / TILES_IN_ROW) * TILE_HEIGHT
    sheet.style('plain', 7, INK.quiet).text(label, x, y, { lineBreak: false })
    sheet.style('bold', 12).text(value, x, y + 10, { lineBreak: false })
  }
  sheet.document.y = top + Math.ceil(tiles.length / TILES_IN_ROW) * TILE_HEIGHT - 8
}

function listRoutes(sheet: Sheet, { routes, figures }: Facts): void {
  sheet.heading('Routes')
  sheet.table(routes, [
    ['Route', 18, ({ id }) => id],
    ['Match', 24, ({ match }) => match],
    ['Risk', 11, ({ risk }) => risk ?? '–'],
    ['Key', 9, (route) => (route.requires_idempotency ? 'required' : 'optional')],
    ['Schema', 8, (route) => route.schema_version],
    ['TTL', 7, ({ ttl }) => ttl],
    ['Executed', 11, ({ executed }) => count(executed), 'right'],
    ['Replayed', 11, ({ replayed }) => count(replayed), 'right'],
  ])
  const rest = (field: 'executed' | 'replayed'): number =>
    routes.reduce((left, route) => left - route[field], figures[field])
  if (rest('executed') + rest('replayed') > 0) {
    const others = `${count(rest('executed'))} executed, ${count(rest('replayed'))} replayed`
    sheet.line(`Inbox turns, WebSocket calls and routes that are not in this config: ${others}.`)
  }
  for (const { id, warnings } of routes) for (const warning of warnings) sheet.line(`Route ${id} ${warning}.`, INK.bad)
}

function listRefusals(sheet: Sheet, { top_refusals: refusals }: Facts): void {
  sheet.heading('Top 5 refusal codes')
  // A newer build in the same fleet may have counted a code that this one does not know.
  const meaning = (code: string): string => PROBLEMS[code as ErrorCode]?.detail.split('. ')[0] ?? ''
  if (refusals.length === 0) sheet.line('No request was refused.')
  else
    sheet.table(refusals, [
      ['Code', 22, ([code]) => code],
      ['Meaning', 66, ([code]) => meaning(code)],
      ['Count', 11, ([, times]) => count(times), 'right'],
    ])
}

function listConflicts(sheet: Sheet, { conflicts, figures }: Facts): void {
  sheet.heading(
    conflicts.length < figures.conflicts
      ? `Conflicts: the latest ${conflicts.length} of ${count(figures.conflicts)}`
      : 'Conflicts',
  )
  if (conflicts.length === 0) sheet.line('No key was used again for a different request.')
  else
    sheet.table(conflicts, [
      ['When', 11, ({ at }) => utc(at).slice(5)],
      ['Code', 19, ({ code }) => code],
      ['Route', 13, ({ route }) => route],
      ['Tenant', 13, ({ tenant }) => tenant],
      ['Correlation id', 32, (row) => row.request_id ?? ''],
      ['Operation', 12, ({ operation }) => operation?.slice(0, 10) ?? ''],
    ])
}

function listTenants(sheet: Sheet, { tenants }: Facts): void {
  if (tenants.length === 0) return
  sheet.heading('Busiest tenants, over whole UTC days')
  sheet.table(tenants, [
    ['Tenant', 40, ({ tenant }) => tenant],
    ['Billable', 12, ({ executed }) => count(executed), 'right'],
    ['Replayed', 12, ({ replayed }) => count(replayed), 'right'],
    ['Refused', 12, ({ refused }) => count(refused), 'right'],
    ['Billable a day, 7-day average', 24, (row) => count(row.average_7d), 'right'],
  ])
}
