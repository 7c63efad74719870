// Memory and waits under the heaviest loads. Each row has a new gateway with default settings, on SQLite.
// ROWS=gzip,streams picks rows. With CGROUP set to a cgroup's folder, each gateway is moved into it, under its limits.
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { createServer, type ServerResponse } from 'node:http'
import type { AddressInfo } from 'node:net'
import { join } from 'node:path'
import { finished } from 'node:stream/promises'
import { setTimeout as sleep } from 'node:timers/promises'
import { gzipSync } from 'node:zlib'
import { gather, newKey, open, type Send, send } from '../../test/support/client.js'
import { startGateway } from '../../test/support/gateway.js'
import { gate } from '../../test/support/upstream.js'
import { figure, memoryMb, row, table } from '../harness/measure.js'
import { chatChunks } from '../harness/payloads.js'

type Gateway = Awaited<ReturnType<typeof startGateway>>
type Answering = (response: ServerResponse) => unknown

const MB = 1_000_000
const times = <T>(count: number, make: (index: number) => T) => Array.from({ length: count }, (_, index) => make(index))
const text = (bytes: number) => Buffer.from(JSON.stringify({ text: 'a'.repeat(bytes) }))
const wide = (members: number) =>
  Buffer.from(`{${times(members, (index) => `"${((index * 7919) % members).toString(36)}":1234`).join()}}`)
const peak = ({ child }: Gateway) => `${figure(memoryMb(child.pid, 'VmHWM'))} MB at most`

const answers = new Map<string, Answering>()
function pathAnswering(answering: Answering) {
  const path = `/${newKey()}`
  answers.set(path, answering)
  return path
}

/** The status of each request, once its answer has been read and thrown away. */
async function crowd(gateway: Gateway, count: number, path: string, request: Send) {
  const statuses = await Promise.all(
    times(count, async () => {
      const response = await open(gateway.url, path, { key: newKey(), ...request }).response
      await finished(response.resume())
      return response.statusCode
    }),
  )
  return `${statuses.filter((status) => status === 200).length} of ${count} answered; ${peak(gateway)}`
}

async function slowestBeside(gateway: Gateway, work: () => Promise<unknown>) {
  for (let warm = 0; warm < 50; warm++) await send(gateway.url, '/small', { key: newKey() })
  const start = performance.now()
  let [slowestMs, tookMs] = [0, 0]
  const done = work().finally(() => {
    tookMs = performance.now() - start
  })
  while (tookMs === 0) {
    const sent = performance.now()
    await send(gateway.url, '/small', { key: newKey() })
    slowestMs = Math.max(slowestMs, performance.now() - sent)
    await sleep(5)
  }
  return `others wait ${figure(slowestMs)} ms at most; it takes ${figure(tookMs)} ms; ${await done}`
}

async function stalled(gateway: Gateway, keys: string[]) {
  const body = randomBytes(6 * MB).toString('hex')
  const path = pathAnswering((response) => response.end(body))
  for (const key of new Set(keys)) await send(gateway.url, path, { key })
  const readers = await Promise.all(keys.map((key) => open(gateway.url, path, { key }).response))
  await sleep(5000)
  await Promise.all(readers.map((response) => finished(response.resume())))
  return peak(gateway)
}

async function streams(gateway: Gateway, count: number, eventsPerChunk: number) {
  const [events, go] = [chatChunks(50 * eventsPerChunk), gate()]
  const chunks = times(50, (at) => events.slice(at * eventsPerChunk, (at + 1) * eventsPerChunk).join(''))
  const path = pathAnswering(async (response) => {
    response.writeHead(200, { 'content-type': 'text/event-stream' }).flushHeaders()
    await go.opened
    for (const chunk of chunks) await sleep(200, response.write(chunk))
    response.end()
  })
  await send(gateway.url, '/small', { key: newKey() })
  const before = memoryMb(gateway.child.pid)
  const added = () => `${figure(memoryMb(gateway.child.pid, 'VmHWM') - before)} MB`
  const all = await Promise.all(
    times(count, async () => gather(await open(gateway.url, path, { key: newKey() }).response)),
  )
  const opened = added()
  go.open()
  await sleep(8000)
  const flowing = added()
  await Promise.all(all.map(({ ended }) => ended))
  const whole = all.filter((stream) => stream.text() === chunks.join('')).length
  return `${figure(whole)} whole; added ${opened} when open, ${flowing} while flowing, ${added()} by their end`
}

async function scrape(gateway: Gateway, routes: number, tenants: boolean) {
  // Ten tenants a route spread it over the buckets that tenants are counted in.
  const requests = routes * (tenants ? 10 : 1)
  let next = 0
  const client = async () => {
    for (let at = next++; at < requests; at = next++) {
      const headers = { 'idempotency-key': newKey(), 'x-tenant': `t${Math.floor(at / routes)}` }
      await (await fetch(`${gateway.url}/r${at % routes}`, { method: 'POST', headers })).arrayBuffer()
    }
  }
  await Promise.all(times(32, client))
  await sleep(1500)
  return slowestBeside(gateway, async () => {
    const response = await open(gateway.adminUrl, '/metrics', { method: 'GET' }).response
    let bytes = 0
    for await (const chunk of response) bytes += chunk.length
    return `${figure(bytes / MB)} MB of text; ${peak(gateway)}`
  })
}

type Row = [name: string, title: string, run: (gateway: Gateway) => Promise<string>, config?: object]

function rows(): Row[] {
  const slow = pathAnswering((response) => sleep(1000).then(() => response.end('{}')))
  const gzip = { 'content-encoding': 'gzip' }
  const download = (bytes: number) => {
    const body = randomBytes(bytes)
    return pathAnswering((response) => response.end(body))
  }
  return [
    [
      'gzip',
      '40 gzip bodies that inflate to 19 MB',
      (to) => crowd(to, 40, slow, { body: gzipSync(text(19 * MB)), headers: gzip }),
    ],
    ['bodies', '26 bodies of 19 MB', (to) => crowd(to, 26, slow, { body: text(19 * MB) })],
    ['bodies', '500 bodies of 900 KB', (to) => crowd(to, 500, slow, { body: text(0.9 * MB) })],
    ['objects', '8 objects of 1.5 million members', (to) => crowd(to, 8, slow, { body: wide(1_500_000) })],
    ['replays', '200 stalled readers of one 12 MB replay', (to) => stalled(to, Array(200).fill(newKey()))],
    ['replays', '60 stalled readers, each of its own 12 MB replay', (to) => stalled(to, times(60, newKey))],
    ['answers', '100 answers of 12 MB at once', (to) => crowd(to, 100, download(12 * MB), {})],
    ['answers', '500 answers of 900 KB at once', (to) => crowd(to, 500, download(0.9 * MB), {})],
    ...[150_000, 750_000, 1_500_000].map((members): Row => {
      const run = (to: Gateway) => {
        const body = wide(members)
        return slowestBeside(to, () => crowd(to, 1, '/wide', { body }))
      }
      return ['wide', `An object of ${figure(members)} members`, run]
    }),
    [
      'wide',
      'An MCP call with 1,500,000 arguments',
      (to) => {
        const call = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":${wide(1_500_000)}}}`
        const body = Buffer.from(call)
        return slowestBeside(to, () => crowd(to, 1, '/mcp', { body }))
      },
      { gateway: { preset: 'mcp' } },
    ],
    ...[1000, 3000].flatMap((count) =>
      [false, true].map((tenants): Row => {
        const routes = times(count, (index) => ({ id: `r${index}`, match: `POST /r${index}` }))
        const tenancy = { gateway: { trusted_proxies: ['127.0.0.1'] }, tenants: { header: 'x-tenant' } }
        const title = `A scrape of ${figure(count)} routes${tenants ? ', with a tenant header' : ''}`
        return ['scrape', title, (to) => scrape(to, count, tenants), { routes, ...(tenants && tenancy) }]
      }),
    ),
    ['streams', '2,000 streams, 5 chunks a second each', (to) => streams(to, 2000, 1)],
    ['long-streams', '500 streams of about 230 KB', (to) => streams(to, 500, 20)],
  ]
}

export default async function bounds() {
  const upstream = createServer((request, response) =>
    request.resume().on('end', () => (answers.get(request.url) ?? ((each) => each.end('{}')))(response)),
  )
  await once(upstream.listen({ port: 0, host: '127.0.0.1', backlog: 4096 }), 'listening')
  const url = `http://127.0.0.1:${(upstream.address() as AddressInfo).port}`
  table('Bounds', 'Load', 'Result')
  for (const [name, title, run, config] of rows()) {
    if (process.env.ROWS?.split(',').includes(name) === false) continue
    const gateway = await startGateway({ upstream: url, config })
    if (process.env.CGROUP) writeFileSync(join(process.env.CGROUP, 'cgroup.procs'), String(gateway.child.pid))
    row(title, await run(gateway).catch((error) => `failed: ${error.message}`))
    await gateway.stop()
  }
  upstream.close().closeAllConnections()
}
