import { randomUUID } from 'node:crypto'
import { createOnceward } from '../../dist/index.js'
import { startPostgres } from '../../test/support/postgres.js'
import { runCli, scratchDir } from '../../test/support/processes.js'
import { startRedis } from '../../test/support/redis.js'
import { interleave, row, spread, table } from '../harness/measure.js'

const DOUBTS = 10_000
const AT_ONCE = 500

const STORES = {
  SQLite: async () => ({ url: undefined, stop() {} }),
  'Redis, AOF everysec': () => startRedis(),
  Postgres: () => startPostgres(),
}

export async function fill(store: string | undefined, dataDir: string, count: number) {
  const once = await createOnceward({ ...(store && { store }), dataDir, warn() {} })
  const timeOut = () => Promise.reject(new DOMException('late', 'TimeoutError'))
  for (let start = 0; start < count; start += AT_ONCE) {
    const calls = Array.from({ length: AT_ONCE }, (_, index) => ({
      route: 'refunds',
      key: randomUUID(),
      labels: { customer: `cus_${start + index}` },
    }))
    await Promise.allSettled(calls.map((call) => once.run(call, timeOut)))
  }
  await once.close()
}

/** The seconds that a whole command takes, the start of its process included. `countIn` says how many it dealt with. */
async function timed(args: string[], countIn: (printed) => number) {
  const start = performance.now()
  const { code, stdout, stderr } = await runCli([...args, '--json'])
  const seconds = (performance.now() - start) / 1000
  if (code !== 0 || countIn(JSON.parse(stdout)) !== DOUBTS) throw new Error(`${args[1]} missed operations. ${stderr}`)
  return seconds
}

export default async function doubts() {
  const running = []
  const contenders = {}
  for (const [name, start] of Object.entries(STORES)) {
    const store = await start()
    running.push(store)
    const dataDir = scratchDir()
    const deployment = ['--data-dir', dataDir, ...(store.url ? ['--store', store.url] : [])]
    contenders[name] = async () => {
      await fill(store.url, dataDir, DOUBTS)
      const settling = ['keys', 'resolve', '--all', '--outcome', 'not-run', '--yes', ...deployment]
      return {
        list: await timed(['keys', 'list', '--state', 'in-doubt', ...deployment], ({ length }) => length),
        settle: await timed(settling, ({ settled }) => settled),
      }
    }
  }
  const results = await interleave(contenders, 3)
  table('10,000 operations in doubt: seconds for one command', 'Store', 'List (target: 2)', 'Settle (target: 5)')
  for (const [name, { list, settle }] of Object.entries(results)) row(name, spread(list), spread(settle))
  for (const store of running) await store.stop()
}
