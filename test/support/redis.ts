import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { Redis } from 'ioredis'
import { findBinary, freePort, scratchDir, startProcess, until } from './processes.js'

export const redisBinary = findBinary('redis-server')

export interface RedisOptions {
  /** More arguments for redis-server, such as `['--maxmemory', '2mb']`. They override the defaults here. */
  args?: string[]
  password?: string
  /** Run as a Sentinel with these lines of configuration. */
  sentinel?: string[]
}

export type RedisServer = Awaited<ReturnType<typeof startRedis>>

/** A Redis on a free loopback port, with an append-only file, so that `restart` keeps its data. */
export async function startRedis({ args = [], password, sentinel }: RedisOptions = {}) {
  const port = await freePort()
  const dir = scratchDir()
  const config = join(dir, 'redis.conf')
  const data = ['appendonly yes', 'appendfsync everysec', 'save ""', 'repl-diskless-sync-delay 0']
  const secret = password ? [`requirepass "${password}"`, `masterauth "${password}"`] : []
  const lines = [`port ${port}`, 'bind 127.0.0.1', `dir "${dir}"`, ...secret.slice(0, sentinel ? 1 : 2)]
  writeFileSync(config, [...lines, ...(sentinel ?? data), ''].join('\n'))
  let server: ReturnType<typeof startProcess>

  /** Sends one command over a connection of its own, so that it works across restarts. */
  async function command(name: string, ...rest: (string | number | Buffer)[]) {
    const settings = { lazyConnect: true, retryStrategy: null, enableReadyCheck: false, protocol: 2 as const }
    const client = new Redis({ host: '127.0.0.1', port, password, commandTimeout: 20_000, ...settings })
    client.on('error', () => {})
    try {
      await client.connect()
      // biome-ignore lint/suspicious/noExplicitAny: the reply's shape depends on the command
      return (await client.call(name, ...rest)) as any
    } finally {
      if (client.status !== 'end') client.disconnect()
    }
  }

  async function start() {
    server = startProcess(redisBinary as string, [config, ...(sentinel ? ['--sentinel'] : []), ...args])
    await until('Redis to answer', () => server.child.exitCode !== null || command('PING'))
    if (server.child.exitCode !== null) throw new Error(`redis-server did not start:\n${(await server.exited).stdout}`)
  }

  async function kill() {
    await server.stop('SIGKILL')
  }

  await start()
  return {
    url: `redis://${password ? `:${encodeURIComponent(password)}@` : ''}127.0.0.1:${port}`,
    port,
    command,
    pid: () => server.child.pid as number,
    running: () => server.child.exitCode === null && server.child.signalCode === null,
    /** Freezes the process: its connections stay open and say nothing. */
    pause: () => server.child.kill('SIGSTOP'),
    resume: () => server.child.kill('SIGCONT'),
    kill,
    /** Kills it if it is running, and starts it on the same port and data. */
    async restart() {
      await kill()
      await start()
    },
    stop: kill,
  }
}

/** Waits until `count` replicas acknowledge the writes of `primary`. */
export function untilReplicated(primary: RedisServer, count = 1) {
  return until('the replicas to be in sync', async () => {
    // A published message moves the replication offset, so that an acknowledgement can be told from none.
    await primary.command('EVAL', 'return redis.call("PUBLISH", "sync", "")', 0)
    const info: string = await primary.command('INFO', 'replication')
    return (info.match(/state=online,offset=[1-9]/g)?.length ?? 0) >= count
  })
}
