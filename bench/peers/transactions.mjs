// One way to write an order at most once, on Postgres. Arguments: the way, Postgres URL, data folder.
import { randomUUID } from 'node:crypto'
import pg from 'pg'
import { obey } from './drive.mjs'

const [name, url, dataDir] = process.argv.slice(2)
const POOL_SIZE = 10
const INSERT = 'insert into orders (customer, cents) values ($1, $2) returning id'
const STEPS = ['order', 'charge', 'receipt']
const input = { customer: 'cus_9f3a', cents: 1250 }
const pool = new pg.Pool({ connectionString: url, max: POOL_SIZE })
const insert = async (client) => (await client.query(INSERT, [input.customer, input.cents])).rows[0]
let effects = 0
const effect = async () => ({ id: `ch_${effects++}` })

const onceward = async () => (await import('../../dist/index.js')).createOnceward({ store: url, dataDir })

/** The workflow's id is the key. Telemetry is off. */
async function dbos(workflowOf) {
  const { DBOS } = await import('@dbos-inc/dbos-sdk')
  const workflow = DBOS.registerWorkflow(workflowOf(DBOS), { name })
  const quiet = { enableOTLP: false, logLevel: 'error' }
  DBOS.setConfig({ name: 'bench', systemDatabaseUrl: url, systemDatabasePoolSize: POOL_SIZE, ...quiet })
  await DBOS.launch()
  return (key) => DBOS.withNextWorkflowID(key, () => workflow(input))
}

const WAYS = {
  async transaction() {
    const once = await onceward()
    return (key) => once.transaction(pool, { route: 'order', key, input }, ({ client }) => insert(client))
  },
  'hand-written': () => async (key) => {
    const client = await pool.connect()
    try {
      await client.query('begin')
      const claim = 'insert into keys (key, input) values ($1, $2) on conflict do nothing'
      let value
      if ((await client.query(claim, [key, JSON.stringify(input)])).rowCount === 1) {
        value = await insert(client)
        await client.query('update keys set value = $2 where key = $1', [key, value])
      } else value = (await client.query('select value from keys where key = $1', [key])).rows[0].value
      await client.query('commit')
      return value
    } finally {
      client.release()
    }
  },
  'dbos-1': () => dbos((DBOS) => () => DBOS.runStep(() => insert(pool), { name: 'order' })),
  async steps() {
    const once = await onceward()
    return (key) =>
      once.steps({ route: 'order', key, input }, async ({ step }) => {
        for (const each of STEPS) await step(each, effect)
      })
  },
  'dbos-3': () =>
    dbos((DBOS) => async () => {
      for (const each of STEPS) await DBOS.runStep(effect, { name: each })
    }),
}

const run = await WAYS[name]()
obey({ fresh: () => () => run(randomUUID()) })
