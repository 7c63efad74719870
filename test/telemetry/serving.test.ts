import { once } from 'node:events'
import { createServer } from 'node:net'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { newKey, send } from '../support/client.js'
import { startGateway } from '../support/gateway.js'
import { CLI, freePort, runCli, scratchDir, startProcess, until } from '../support/processes.js'
import { redisBinary, startRedis } from '../support/redis.js'
import { startUpstream } from '../support/upstream.js'
import { api, scrape, sendCopies, sumOf } from './support.js'

let upstream
beforeAll(async () => {
  upstream = await startUpstream()
})
afterAll(() => upstream.stop())

const serve = async () => [
  'serve',
  '--upstream',
  upstream.url,
  '--data-dir',
  scratchDir(),
  '--listen',
  `${await freePort()}`,
]

test('the default admin address gives way, and one that was asked for does not', async () => {
  // If this cannot listen, the port is taken already, which serves as well.
  const holder = createServer().listen(8481, '127.0.0.1')
  await once(holder, 'listening').catch(() => {})
  const second = startProcess(process.execPath, [CLI, ...(await serve())])
  const [, adminUrl] = await until('the notice', () =>
    /8481 is taken, so the admin listener is on (\S+)\./.exec(second.output()),
  ).finally(() => holder.close())
  expect(sumOf(await scrape({ adminUrl }), 'idempo_store_up')).toBe(1)
  const refused = await runCli([...(await serve()), '--admin-listen', new URL(adminUrl).host])
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining('--admin-listen') })
  expect((await second.stop()).code).toBe(0)
})

test('successes are not logged, and a flood of refusals is counted in full and logged in part', async () => {
  const config = { routes: [{ id: 'pay', match: 'POST /pay' }] }
  const gateway = await startGateway({ upstream: upstream.url, store: 'memory:', config })
  await sendCopies([gateway], '/pay', 5, 2)
  await Promise.all(
    Array.from({ length: 200 }, (_, index) => send(gateway.url, '/pay', { headers: { 'x-request-id': `r${index}` } })),
  )
  expect(sumOf(await scrape(gateway), 'idempo_refused_total', 'code="key_missing"')).toBe(200)
  const lines = (await gateway.stop()).stdout
    .trimEnd()
    .split('\n')
    .map((line) => JSON.parse(line))
  const refusals = lines.filter(({ code }) => code === 'key_missing')
  expect(refusals[0]).toMatchObject({ level: 'warn', route: 'pay', request_id: expect.stringMatching(/^r\d+$/) })
  expect(lines.length).toBeLessThan(50)
  expect(lines.filter(({ operation }) => operation)).toEqual([])
})

test('with metrics off nothing is served or kept, and a pretty log is not JSON', async () => {
  const env = { ONCEWARD_TELEMETRY_METRICS: 'false', ONCEWARD_LOG_FORMAT: 'pretty', NO_COLOR: '1' }
  const gateway = await startGateway({ upstream: upstream.url, env })
  expect((await send(gateway.url, '/pay', { key: newKey() })).status).toBe(200)
  expect((await api(gateway, '/metrics')).status).toBe(404)
  expect((await gateway.stop()).stdout).toMatch(/^\[[\d:]+\] INFO: Onceward is listening/m)
  const [kept, misspelt] = await Promise.all(
    ['idempo_claim_total', 'idempo_claims'].map((name) => gateway.cli('metrics', 'query', '--name', name)),
  )
  expect(kept.stdout).toContain('idempo_claim_total 0')
  expect(misspelt).toMatchObject({ code: 2, stderr: expect.stringContaining('Did you mean idempo_claim_total?') })
})

test.skipIf(!redisBinary)(
  'a scrape answers while the store is away, and the counts of that time reach the history',
  async () => {
    const redis = await startRedis()
    const gateway = await startGateway({
      upstream: upstream.url,
      store: redis.url,
      config: { store: { timeout: '1s' } },
    })
    await redis.kill()
    expect((await send(gateway.url, '/pay', { key: newKey() })).code).toBe('store_unavailable')
    expect(sumOf(await scrape(gateway), 'idempo_store_up')).toBe(0)
    await redis.restart()
    await until('the history', async () => (await api(gateway, '/api/overview')).json().figures.refused === 1)
    await gateway.stop()
  },
)
