import { loadConfig } from '../../config/load.js'
import { riskMap } from '../../report/risk-map.js'
import { routeTableOf } from '../../runtime/routes.js'
import type { DataFlags } from '../options.js'
import { print, printable, printColumns, printJson } from '../output.js'

export async function routes(flags: DataFlags): Promise<void> {
  const rows = riskMap((await routeTableOf(await loadConfig(flags))).routes)
  if (flags.json) return printJson(rows)
  printColumns(rows, {
    '': (row) => (row.warnings.length > 0 ? '!' : ''),
    ROUTE: (row) => row.id,
    MATCH: (row) => row.match,
    RISK: (row) => row.risk ?? '-',
    KEY: (row) => (row.requires_idempotency ? 'required' : 'optional'),
    TTL: (row) => row.ttl,
    SCHEMA: (row) => row.schema_version,
    'STORE DOWN': (row) => row.on_store_down,
    'IN DOUBT': (row) => row.on_in_doubt,
  })
  const warnings = rows.flatMap((row) =>
    row.warnings.map((warning) => printable(`Warning: route ${row.id} ${warning}.`)),
  )
  if (warnings.length > 0) print(`\n${warnings.join('\n')}`)
}
