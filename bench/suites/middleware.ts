import { scratchDir } from '../../test/support/processes.js'
import { startRedis } from '../../test/support/redis.js'
import { primed, wrk } from '../harness/load.js'
import { figure, interleave, median, row, spread, startPeer, table } from '../harness/measure.js'
import { order } from '../harness/payloads.js'

export default async function middleware() {
  const redis = await startRedis()
  table(
    'Middleware on Redis: requests a second, 1 KB in and out',
    'Framework',
    'Bare',
    'Fresh keys',
    'Added CPU, µs',
    'Replays',
    'No key',
    'Fresh keys, 10 KB',
  )
  for (const framework of ['express', 'fastify', 'hono', 'nestjs']) {
    const bare = await startPeer('framework.mjs', framework, scratchDir())
    const guarded = await startPeer('framework.mjs', framework, scratchDir(), redis.url)
    const replays = await primed(guarded, 1000, { seconds: 2 })
    const results = await interleave(
      {
        bare: () => wrk(bare, { seconds: 2 }),
        fresh: () => wrk(guarded, { seconds: 2 }),
        replays: () => wrk(guarded, replays),
        large: () => wrk(guarded, { body: order(120), seconds: 1 }),
        keyless: () => wrk(guarded, { keys: 'none', seconds: 2 }),
      },
      3,
    )
    // The middleware makes Express itself faster, which would hide its cost. So the cheaper of the two is the base.
    const base = Math.min(median(results.bare.cpu), median(results.keyless.cpu))
    const added = figure(median(results.fresh.cpu) - base)
    row(
      framework,
      spread(results.bare.rate),
      spread(results.fresh.rate),
      added,
      spread(results.replays.rate),
      spread(results.keyless.rate),
      spread(results.large.rate),
    )
    await Promise.all([bare.stop(), guarded.stop()])
  }
  await redis.stop()
}
