import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, test } from 'vitest'
import { nginxBinary } from '../support/nginx.js'
import { until } from '../support/processes.js'
import { redisBinary, startRedis } from '../support/redis.js'
import { startRedisCluster } from '../support/redis-fleet.js'
import { startLink } from './link.js'
import { drill, OPERATIONS, startFleet } from './stream.js'

/** At full size an outage outlasts the default lease. */
const OUTAGE_MS = OPERATIONS >= 20_000 ? 20_000 : 2000

describe.skipIf(!nginxBinary || !redisBinary)('drills', () => {
  test('half the gateways are replaced', async () => {
    const redis = await startRedis()
    const fleet = await startFleet(redis.url, 4)
    const counts = await drill('Replace half the gateways', fleet, async ({ advance }) => {
      await advance(0.3)
      const replace = async (index: number) => {
        expect((await fleet.gateways[index].stop()).code).toBe(0)
        fleet.gateways[index] = await fleet.gateways[index].again()
      }
      await Promise.all([replace(0), replace(1)])
      await advance(0.3)
    })
    expect(counts).toMatchObject({ failedRequests: 0, toldInDoubt: 0, leftInDoubt: 0, effects: counts.operations })
    await redis.stop()
  })

  test('a Redis Cluster primary is killed', async () => {
    const cluster = await startRedisCluster()
    const fleet = await startFleet(cluster.url, 2)
    await drill('Kill a Redis Cluster primary', fleet, async ({ advance }) => {
      await advance(0.3)
      const killed = await cluster.killPrimary()
      expect((await cluster.primary(0)).port).not.toBe(killed.port)
      await advance(0.2)
      await killed.restart()
      await advance(0.2)
    })
    await cluster.stop()
  })

  test('the store becomes slow', async () => {
    const redis = await startRedis()
    const link = await startLink(redis.port)
    const fleet = await startFleet(`redis://127.0.0.1:${link.port}`, 2, { timeout: '1s' })
    const counts = await drill('Add store latency', fleet, async ({ advance, failures }) => {
      await advance(0.2)
      link.delay(() => 5 + Math.random() * 45)
      await advance(0.3)
      // Past the store's timeout, writes are given up on and still apply.
      link.delay(() => 1200)
      await sleep(2500)
      await until('a request to be refused', failures)
      link.delay(() => 0)
      await advance(0.2)
    })
    expect(counts.failedRequests).toBeGreaterThan(0)
    link.stop()
    await redis.stop()
  })

  test('the store is cut off and comes back', async () => {
    const redis = await startRedis()
    const link = await startLink(redis.port)
    const fleet = await startFleet(`redis://127.0.0.1:${link.port}`, 2, { timeout: '1s' })
    const counts = await drill('Cut the store off', fleet, async ({ advance, failures }) => {
      for (const outage of [link.cut, link.silence]) {
        await advance(0.25)
        const before = failures()
        outage()
        await sleep(OUTAGE_MS)
        await until('a request to be refused', () => failures() > before)
        link.restore()
      }
      await advance(0.25)
    })
    expect(counts.failedRequests).toBeGreaterThan(0)
    link.stop()
    await redis.stop()
  })
})
