import { freePort, until } from './processes.js'
import { type RedisServer, startRedis, untilReplicated } from './redis.js'

const SLOTS = 16_384
const SHARDS = 3

export interface FleetOptions {
  /** More arguments for every data node. */
  args?: string[]
  password?: string
  /** How long a node may be silent before it counts as failed. */
  failAfterMs?: number
}

const addresses = (servers: RedisServer[]) => servers.map(({ port }) => `127.0.0.1:${port}`).join(',')
const login = (password?: string) => (password ? `:${encodeURIComponent(password)}@` : '')
const stopAll = async (servers: RedisServer[]) => void (await Promise.all(servers.map((server) => server.stop())))
const isPrimary = async (server: RedisServer) => server.running() && (await server.command('ROLE'))[0] === 'master'

/** A Redis Cluster of three primaries with a replica each. */
export async function startRedisCluster({ args = [], password, failAfterMs = 2000 }: FleetOptions = {}) {
  const nodes: RedisServer[] = []
  const busPorts: number[] = []
  for (let index = 0; index < SHARDS * 2; index++) {
    busPorts.push(await freePort())
    const cluster = `--cluster-enabled yes --cluster-port ${busPorts[index]} --cluster-node-timeout ${failAfterMs}`
    const available = '--cluster-require-full-coverage no --cluster-allow-replica-migration no'
    nodes.push(await startRedis({ password, args: [...`${cluster} ${available}`.split(' '), ...args] }))
  }
  const everywhere = (what: string, probe: (node: RedisServer) => Promise<boolean>) =>
    until(what, async () => (await Promise.all(nodes.filter((node) => node.running()).map(probe))).every(Boolean))
  const firstSlot = (shard: number) => Math.round((shard * SLOTS) / SHARDS)

  for (const [index, node] of nodes.entries()) {
    await node.command('CLUSTER', 'SET-CONFIG-EPOCH', index + 1)
    if (index < SHARDS) await node.command('CLUSTER', 'ADDSLOTSRANGE', firstSlot(index), firstSlot(index + 1) - 1)
  }
  for (const [index, node] of nodes.entries()) {
    for (let other = 0; other < index; other++) {
      await node.command('CLUSTER', 'MEET', '127.0.0.1', nodes[other].port, busPorts[other])
    }
  }
  for (let shard = 0; shard < SHARDS; shard++) {
    const id = await nodes[shard].command('CLUSTER', 'MYID')
    await until('a replica to know its primary', () => nodes[shard + SHARDS].command('CLUSTER', 'REPLICATE', id))
  }
  await Promise.all(nodes.slice(0, SHARDS).map((node) => untilReplicated(node)))
  await everywhere('the cluster to form', async (node) => {
    const replicas = (await node.command('CLUSTER', 'NODES')).match(/slave/g)?.length
    return replicas === SHARDS && (await node.command('CLUSTER', 'INFO')).includes('cluster_state:ok')
  })

  /** The primary of shard 0, 1 or 2. After a kill it waits for the failover. */
  const primary = (shard: number) =>
    until(`shard ${shard} to have a primary`, async () => {
      for (const node of [nodes[shard], nodes[shard + SHARDS]]) if (await isPrimary(node)) return node
    }) as Promise<RedisServer>

  return {
    url: `redis+cluster://${login(password)}${addresses(nodes.slice(0, SHARDS))}`,
    nodes,
    primary,
    /** Resolves to the killed node, whose `restart` brings it back as a replica. */
    async killPrimary(shard = 0) {
      const node = await primary(shard)
      await node.kill()
      return node
    },
    /** Moves one slot as `redis-cli --cluster reshard` does. `midway` runs after the first keys have moved. */
    async moveSlot(slot: number, from: RedisServer, to: RedisServer, midway = async () => {}) {
      const [fromId, toId] = await Promise.all([from, to].map((node) => node.command('CLUSTER', 'MYID')))
      await to.command('CLUSTER', 'SETSLOT', slot, 'IMPORTING', fromId)
      await from.command('CLUSTER', 'SETSLOT', slot, 'MIGRATING', toId)
      const move = async (count: number) => {
        const keys = await from.command('CLUSTER', 'GETKEYSINSLOT', slot, count)
        const auth = password ? ['AUTH', password] : []
        if (keys.length > 0)
          await from.command('MIGRATE', '127.0.0.1', to.port, '', 0, 10_000, ...auth, 'KEYS', ...keys)
        return keys.length > 0
      }
      await move(5)
      await midway()
      while (await move(1000));
      for (const node of [to, from]) await node.command('CLUSTER', 'SETSLOT', slot, 'NODE', toId)
    },
    stop: () => stopAll(nodes),
  }
}

/** A primary and a replica, watched by three Sentinels. With `password`, the Sentinels ask for it too. */
export async function startRedisSentinel({ args = [], password, failAfterMs = 2000 }: FleetOptions = {}) {
  const name = 'main'
  const first = await startRedis({ password, args })
  const second = await startRedis({ password, args })
  const nodes = [first, second]
  await second.command('REPLICAOF', '127.0.0.1', first.port)
  await second.command('CONFIG', 'REWRITE')
  await untilReplicated(first)
  const sentinel = [
    `sentinel monitor ${name} 127.0.0.1 ${first.port} 2`,
    `sentinel down-after-milliseconds ${name} ${failAfterMs}`,
    `sentinel failover-timeout ${name} ${failAfterMs * 2}`,
    ...(password ? [`sentinel auth-pass ${name} "${password}"`] : []),
  ]
  const sentinels = await Promise.all([0, 1, 2].map(() => startRedis({ password, sentinel })))
  for (const server of sentinels) {
    await until('the Sentinels to know each other and the replica', async () => {
      const state = (await server.command('SENTINEL', 'MASTER', name)).join(' ')
      return state.includes('num-slaves 1') && state.includes('num-other-sentinels 2')
    })
  }

  /** The primary that the Sentinels name. After a kill it waits for the failover. */
  const primary = () =>
    until('a primary', async () => {
      const [, port] = await sentinels[0].command('SENTINEL', 'GET-MASTER-ADDR-BY-NAME', name)
      const node = nodes.find((server) => server.port === Number(port))
      return node && (await isPrimary(node)) && node
    }) as Promise<RedisServer>

  const query = password ? `?sentinel_password=${encodeURIComponent(password)}` : ''
  return {
    url: `redis+sentinel://${login(password)}${addresses(sentinels)}/${name}${query}`,
    nodes,
    sentinels,
    primary,
    /** Resolves to the killed node, whose `restart` brings it back to be made a replica. */
    async killPrimary() {
      const node = await primary()
      await node.kill()
      return node
    },
    stop: () => stopAll([...sentinels, ...nodes]),
  }
}
