import { startEtcd } from '../../test/support/etcd.js'
import { startPostgres } from '../../test/support/postgres.js'
import { startRedis } from '../../test/support/redis.js'
import { startRedisCluster, startRedisSentinel } from '../../test/support/redis-fleet.js'
import { checkedWrk, primed, startCountingUpstream } from '../harness/load.js'
import { figure, interleave, median, row, spread, startOnceward, table } from '../harness/measure.js'

const embedded = (url?: string) => async () => ({ url, stop() {} })
// No failover is wanted here, however long a node waits for the one core that they all share.
const steady = { failAfterMs: 60_000 }
const REPLICATED = 'Redis Sentinel, one replica'

const STORES = {
  memory: embedded('memory:'),
  SQLite: embedded(),
  'Redis, AOF everysec': () => startRedis(),
  [REPLICATED]: () => startRedisSentinel(steady),
  'Redis Cluster, 3 primaries, a replica each': () => startRedisCluster(steady),
  Postgres: () => startPostgres(),
  etcd: () => startEtcd(),
}

export default async function stores() {
  const upstream = await startCountingUpstream()
  const running = []
  const contenders = {}
  for (const [name, start] of Object.entries(STORES)) {
    const store = await start()
    const gateway = await startOnceward(upstream.url, store.url)
    running.push(gateway, store)
    contenders[name] = async () => ({
      fresh: (await checkedWrk(upstream, gateway)).rate,
      replays: (await checkedWrk(upstream, gateway, await primed(gateway, 1000, { seconds: 1 }))).rate,
    })
  }
  const results = await interleave(contenders)
  table(
    'Each store: requests a second',
    'Store',
    'Fresh keys',
    'Against one Redis with a replica',
    'Replays of 1,000 keys',
  )
  for (const [name, { fresh, replays }] of Object.entries(results)) {
    row(name, spread(fresh), `${figure(median(fresh) / median(results[REPLICATED].fresh))}x`, spread(replays))
  }
  for (const each of [...running, upstream]) await each.stop()
}
