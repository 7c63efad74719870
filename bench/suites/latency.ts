import { setTimeout as sleep } from 'node:timers/promises'
import { Pool } from 'undici'
import { newKey } from '../../test/support/client.js'
import { SHARED_STORES } from '../../test/support/stores.js'
import { gate, startUpstream } from '../../test/support/upstream.js'
import { figure, median, percentile, row, startOnceward, table } from '../harness/measure.js'
import { chatChunks, chatRequest } from '../harness/payloads.js'

const SAMPLES = 100
const pools = new Map<string, Pool>()

function post(url: string, path: string, key: string) {
  if (!pools.has(url)) pools.set(url, new Pool(url))
  return pools.get(url).request({
    method: 'POST',
    path,
    body: chatRequest(1024),
    headers: { 'content-type': 'application/json', 'idempotency-key': key },
  })
}

export default async function latency() {
  const upstream = await startUpstream()
  const chunks = chatChunks(5)
  let writtenAt = 0
  const streamPath = upstream.path(async (response) => {
    response.setHeader('content-type', 'text/event-stream')
    for (const chunk of chunks) {
      writtenAt = performance.now()
      await sleep(5, response.write(chunk))
    }
    response.end()
  })
  const stream = async (url: string, into: { first: number[]; each: number[] }) => {
    let start: number | undefined = performance.now()
    for await (const _ of (await post(url, streamPath, newKey())).body) {
      into[start ? 'first' : 'each'].push(performance.now() - (start ?? writtenAt))
      start = undefined
    }
  }
  const duplicate = async (owner: string, other: string) => {
    const [finish, key] = [gate(), newKey()]
    const path = upstream.path((response) => finish.opened.then(() => response.end('done')))
    const answeredAt = (url: string) =>
      post(url, path, key)
        .then(({ body }) => body.text())
        .then(() => performance.now())
    const first = answeredAt(owner)
    await upstream.reached(path)
    const second = answeredAt(other)
    await sleep(10 + Math.random() * 10)
    finish.open()
    return (await second) - (await first)
  }

  table('Delays, in milliseconds', 'Delay', 'Store', 'Median', '99th percentile', 'Target for the median')
  for (const kind of SHARED_STORES) {
    const store = await kind.start()
    const [a, b] = [await startOnceward(upstream.url, store.url), await startOnceward(upstream.url, store.url)]
    const report = (what: string, values: number[], target: number) =>
      row(what, kind.name, figure(median(values)), figure(percentile(values, 0.99)), target)
    const [direct, through] = [0, 1].map(() => ({ first: [], each: [] }))
    for (let count = 0; count < 20; count++)
      await Promise.all(Array.from({ length: 100 }, () => stream(a.url, { first: [], each: [] })))
    for (let count = 0; count < SAMPLES; count++) {
      await stream(upstream.url, direct)
      await stream(a.url, through)
    }
    report(
      "Added to a stream's first byte",
      through.first.map((ms) => ms - median(direct.first)),
      2,
    )
    report(
      'Added to each chunk',
      through.each.map((ms) => ms - median(direct.each)),
      2,
    )
    for (const [where, other, target] of [
      ['the same', a, 5],
      ['another', b, 25],
    ] as const) {
      const delays = []
      for (let count = 0; count < SAMPLES / 2; count++) delays.push(await duplicate(a.url, other.url))
      report(`A waiting duplicate on ${where} instance, after the first caller`, delays, target)
    }
    await Promise.all([a.stop(), b.stop()])
    await store.stop()
  }
  await upstream.stop()
}
