import { sql, startPostgres } from '../../test/support/postgres.js'
import { scratchDir } from '../../test/support/processes.js'
import { race, ratio, ratioTable, startWorker } from '../harness/measure.js'

const TABLES = `create table orders (id bigserial primary key, customer text, cents integer);
  create table keys (key text primary key, input text, value jsonb, created_at timestamptz default now());
  create index on keys (created_at)`
const COMPARISONS = [
  { ours: 'transaction', theirs: 'hand-written', targets: ['0.9x', '0.9x'] },
  { ours: 'transaction', theirs: 'dbos-1', targets: ['', ''] },
  { ours: 'steps', theirs: 'dbos-3', targets: ['10x', '2x'] },
]
const LOADS = { '64 at once': 64, 'one at a time': 1 }
const NAMES = { 'hand-written': 'INSERT … ON CONFLICT', 'dbos-1': 'DBOS, one step', 'dbos-3': 'DBOS, three steps' }

export default async function transactions() {
  const postgres = await startPostgres()
  const start = async (name: string) => {
    const url = await postgres.createDatabase()
    await sql(url, TABLES)
    return startWorker('transactions.mjs', name, url, scratchDir())
  }
  ratioTable('`once.transaction`, and `once.steps` with three steps, on Postgres: new orders a second')
  for (const { ours, theirs, targets } of COMPARISONS) {
    const workers = { ours: await start(ours), theirs: await start(theirs) }
    for (const [at, [load, atOnce]] of Object.entries(LOADS).entries()) {
      const ratesOf = await race(workers, 'fresh', atOnce)
      ratio(`${ours}, ${load}`, ratesOf('ours'), NAMES[theirs], ratesOf('theirs'), targets[at])
    }
    await Promise.all([workers.ours.stop(), workers.theirs.stop()])
  }
  await postgres.stop()
}
