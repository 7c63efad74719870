import { scratchDir } from '../../test/support/processes.js'
import { startRedis } from '../../test/support/redis.js'
import { median, race, ratio, ratioTable, startWorker } from '../harness/measure.js'

const PEERS = ['powertools', 'node-idempotency']
const WORK = [
  ['fresh', 64, '2.0x'],
  ['fresh', 1, '1.0x'],
  ['replayed', 64, '2.0x'],
  ['replayed', 1, '1.0x'],
] as const

export default async function library() {
  const redis = await startRedis()
  ratioTable('`once.run` on Redis: calls a second, against the faster of Powertools and node-idempotency')
  for (const bytes of [100, 1000]) {
    const start = (name: string) => [name, startWorker('library.mjs', name, redis.url, bytes, scratchDir())] as const
    const workers = Object.fromEntries(['onceward', ...PEERS].map(start))
    for (const [job, atOnce, target] of WORK) {
      const ratesOf = await race(workers, job, atOnce)
      const [faster] = PEERS.toSorted((a, b) => median(ratesOf(b)) - median(ratesOf(a)))
      ratio(`${bytes} B, ${job}, ${atOnce} at once`, ratesOf('onceward'), faster, ratesOf(faster), target)
      if (job === 'fresh') await redis.command('FLUSHALL', 'SYNC')
    }
    await Promise.all(Object.values(workers).map(({ stop }) => stop()))
  }
  await redis.stop()
}
