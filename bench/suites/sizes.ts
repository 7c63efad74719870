// Each feature through its own interface, at a usual size and at ten times that. Settings are the defaults.
import { createHmac, randomUUID } from 'node:crypto'
import { once as next } from 'node:events'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'
import pg from 'pg'
import { createOnceward } from '../../dist/index.js'
import { send } from '../../test/support/client.js'
import { startPostgres } from '../../test/support/postgres.js'
import { runCli, scratchDir } from '../../test/support/processes.js'
import { startRedis } from '../../test/support/redis.js'
import { figure, interleave, median, row, SECONDS, spread, startOnceward, table } from '../harness/measure.js'
import { order, prose } from '../harness/payloads.js'
import { fill } from './doubts.js'
import { connect, SERVER, stdio, wrapped } from './mcp.js'
import { refunding } from './tools.js'

const SECRET = 'bench-0123456789abcdef0123456789abcdef'

async function timed(work: () => Promise<unknown>) {
  const start = performance.now()
  await work()
  return performance.now() - start
}

/** The median time of a call that is repeated for a while. */
async function repeated(call: () => Promise<unknown>) {
  const times: number[] = []
  for (const end = performance.now() + SECONDS * 250; performance.now() < end; ) times.push(await timed(call))
  return median(times)
}

async function command(...args: string[]) {
  const { code, stderr } = await runCli(args)
  if (code !== 0) throw new Error(stderr)
}

/** `measure` gives milliseconds, for the usual size times `scale`. */
async function compare(feature: string, usual: string, measure: (scale: number) => Promise<number>) {
  const at = (scale: number) => async () => ({ ms: await measure(scale) })
  const { small, large } = await interleave({ small: at(1), large: at(10) }, 3)
  row(feature, usual, spread(small.ms), spread(large.ms), `${figure(median(large.ms) / median(small.ms))}x`)
}

async function library() {
  const postgres = await startPostgres()
  const pool = new pg.Pool({ connectionString: postgres.url })
  const onPostgres = await createOnceward({ store: postgres.url, dataDir: scratchDir() })
  await pool.query('create table orders (body jsonb)')
  await compare('`once.transaction`', 'An order of 10 items', (scale) => {
    const input = JSON.parse(order(10 * scale))
    const insert = ({ client }) => client.query('insert into orders values ($1)', [input]).then(() => input)
    return repeated(() => onPostgres.transaction(pool, { route: 'order', key: randomUUID(), input }, insert))
  })
  await Promise.all([onPostgres.close(), pool.end()])
  await postgres.stop()

  const once = await createOnceward({ dataDir: scratchDir() })
  await compare('`once.steps`', '3 steps', (scale) =>
    repeated(() =>
      once.steps({ route: 'order', key: randomUUID() }, async ({ step }) => {
        for (let at = 0; at < 3 * scale; at++) await step(`step ${at}`, () => at)
      }),
    ),
  )
  await compare('`guardTools`', '100 earlier calls', (scale) => repeated(refunding(once, 100 * scale, randomUUID)))
  await once.close()
}

async function toolCalls() {
  const client = await connect(stdio(wrapped(SERVER)))
  await compare('An MCP call on stdio', '10 KB in and out', (scale) => {
    const text = prose(10_000 * scale)
    return repeated(() => client.callTool({ name: 'write', arguments: { text, serial: randomUUID() } }))
  })
  await client.close()
}

async function keptDeliveries() {
  const upstream = createServer((request, response) => request.resume().on('end', () => response.writeHead(504).end()))
  await next(upstream.listen(0, '127.0.0.1'), 'listening')
  const routes = [{ id: 'hook', match: 'POST /hook', webhook: { provider: 'github', secret: SECRET } }]
  const url = `http://127.0.0.1:${(upstream.address() as AddressInfo).port}`
  const gateway = await startOnceward(url, undefined, { routes, log: { level: 'error' } })
  await compare('Keeping a webhook in doubt', '10 KB', (scale) => {
    const body = order(120 * scale)
    const signature = `sha256=${createHmac('sha256', SECRET).update(body).digest('hex')}`
    return repeated(async () => {
      const headers = { 'x-github-delivery': randomUUID(), 'x-hub-signature-256': signature }
      const { status } = await send(gateway.url, '/hook', { body, headers })
      if (status !== 200) throw new Error(`A delivery got ${status}.`)
    })
  })
  await gateway.stop()
  upstream.close().closeAllConnections()
}

async function operating() {
  const withDoubts = async (count: number) => {
    const dataDir = scratchDir()
    await fill(undefined, dataDir, count)
    return dataDir
  }
  await compare('`keys resolve --all`', '1,000 doubts', async (scale) => {
    const dataDir = await withDoubts(1000 * scale)
    return timed(() => command('keys', 'resolve', '--all', '--outcome', 'not-run', '--yes', '--data-dir', dataDir))
  })
  await compare('A reconciler, from its start', '500 doubts', async (scale) => {
    const dataDir = await withDoubts(500 * scale)
    const asked = new Set()
    const reconcile = ({ hash }) => asked.add(hash) && { outcome: 'ran', value: 1 }
    const once = await createOnceward({ dataDir, reconcile: { refunds: reconcile } })
    const ms = await timed(async () => {
      while (asked.size < 500 * scale) await sleep(5)
    })
    await once.close()
    return ms
  })
  const redis = await startRedis()
  await compare('`store copy` to Redis', '2,000 records', async (scale) => {
    const dataDir = await withDoubts(2000 * scale)
    await redis.command('FLUSHALL', 'SYNC')
    return timed(() => command('store', 'copy', '--to', redis.url, '--data-dir', dataDir))
  })
  await redis.stop()
}

export default async function sizes() {
  table(
    'Milliseconds, on SQLite unless the feature needs another store',
    'Feature',
    'Usual size',
    'Usual',
    'Ten times',
    'Growth',
  )
  for (const part of [library, toolCalls, keptDeliveries, operating]) await part()
}
