import { setTimeout as sleep } from 'node:timers/promises'
import { newKey, send } from '../../test/support/client.js'
import { startRedis } from '../../test/support/redis.js'
import { startUpstream } from '../../test/support/upstream.js'
import { ratio, ratioTable, startOnceward, startPeer } from '../harness/measure.js'
import { chatAnswer, chatChunks } from '../harness/payloads.js'

const RECORDS = 20

export default async function storage() {
  const [upstream, redis] = [await startUpstream(), await startRedis()]
  const ours = await startOnceward(upstream.url, redis.url, { telemetry: { metrics: false } })
  const peer = await startPeer('fastify-idempotency.mjs', upstream.url, redis.url)
  /** What Redis says that the keys of one operation take, its own overhead included. */
  const stored = async (url: string, path: string) => {
    const earlier = new Set(await redis.command('KEYS', '*'))
    await Promise.all(Array.from({ length: RECORDS }, () => send(url, path, { key: newKey() })))
    let bytes = 0
    for (const key of await redis.command('KEYS', '*'))
      if (!earlier.has(key)) bytes += await redis.command('MEMORY', 'USAGE', key, 'SAMPLES', 0)
    return [bytes / RECORDS]
  }

  ratioTable('Bytes in Redis for one operation')
  for (const [bytes, target] of [
    [1024, ''],
    [16 * 1024, 'at most 0.5x'],
  ] as const) {
    const path = upstream.path((response) =>
      response.setHeader('content-type', 'application/json').end(chatAnswer(bytes)),
    )
    ratio(
      `A ${bytes / 1024} KB JSON answer of prose`,
      await stored(ours.url, path),
      'node-idempotency',
      await stored(peer.url, path),
      target,
    )
  }
  const chunks = chatChunks(500)
  const streamed = upstream.path(async (response) => {
    response.setHeader('content-type', 'text/event-stream')
    for (const chunk of chunks) await sleep(1, response.write(chunk))
    response.end()
  })
  ratio(
    'A chat stream of 500 chunks',
    await stored(ours.url, streamed),
    'its bytes on the wire',
    [chunks.join('').length],
    'at most 0.125x',
  )
  await Promise.all([ours, peer, upstream, redis].map((each) => each.stop()))
}
