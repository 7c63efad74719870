import { setTimeout as sleep } from 'node:timers/promises'
import { gather, newKey, open, send } from '../../test/support/client.js'
import { until } from '../../test/support/processes.js'
import { SHARED_STORES } from '../../test/support/stores.js'
import { answerOnce, gate, startUpstream } from '../../test/support/upstream.js'
import { cpuMicros, figure, memoryMb, row, startOnceward, table } from '../harness/measure.js'
import { chatChunks, chatHistory } from '../harness/payloads.js'

const times = <T>(count: number, make: () => T) => Array.from({ length: count }, make)

export default async function crowds() {
  const upstream = await startUpstream()
  table('Crowds', 'Work', 'Store', 'Result')
  for (const kind of SHARED_STORES) {
    const store = await kind.start()
    const [a, b] = [await startOnceward(upstream.url, store.url), await startOnceward(upstream.url, store.url)]

    for (const count of [200, 2000]) {
      const [chunks, go] = [chatChunks(50), gate()]
      const path = upstream.path(async (response) => {
        response.writeHead(200, { 'content-type': 'text/event-stream' }).flushHeaders()
        await go.opened
        for (const chunk of chunks) await sleep(200, response.write(chunk))
        response.end()
      })
      const [cpuBefore, mbBefore] = [cpuMicros(a.pid), memoryMb(a.pid)]
      const streams = await Promise.all(
        times(count, async () => gather(await open(a.url, path, { key: newKey() }).response)),
      )
      go.open()
      const ends = await Promise.all(streams.map(({ ended }) => ended))
      const whole = streams.filter(({ text }, index) => ends[index] === 'complete' && text() === chunks.join('')).length
      const cost = `${figure((cpuMicros(a.pid) - cpuBefore) / count / chunks.length)} µs a chunk, ${figure(memoryMb(a.pid, 'VmHWM') - mbBefore)} MB added`
      row(`${figure(count)} streams at once, 5 chunks a second each`, kind.name, `${figure(whole)} whole; ${cost}`)
    }

    for (const count of [100, 1000]) {
      const [finish, key] = [gate(), newKey()]
      const path = upstream.path((response) => finish.opened.then(() => answerOnce(response)))
      const answers = Promise.all([a, b].flatMap(({ url }) => times(count / 2, () => send(url, path, { key }))))
      await sleep(2000)
      const start = performance.now()
      finish.open()
      const distinct = new Set((await answers).map(({ text }) => text)).size
      const result = `${upstream.effects(path)} effect, ${distinct} answer, all sent in ${figure(performance.now() - start)} ms`
      row(`${figure(count)} duplicates waiting on one key, on two instances`, kind.name, result)
    }

    const wide = JSON.stringify(Object.fromEntries(times(1_100_000, () => [newKey().slice(0, 8), 12_345])))
    for (const [name, body] of [
      ['chat history', chatHistory(20_000_000)],
      ['object of 1.1 million members', wide],
    ]) {
      let [longestMs, done] = [0, false]
      const large = send(a.url, upstream.path(), { key: newKey(), body }).finally(() => {
        done = true
      })
      await until('the large request', async () => {
        const start = performance.now()
        await send(a.url, upstream.path(), { key: newKey() })
        longestMs = Math.max(longestMs, performance.now() - start)
        return done
      })
      row(
        `The slowest small request beside a 20 MB ${name}`,
        kind.name,
        `${figure(longestMs)} ms; the large one got ${(await large).status}`,
      )
    }
    await Promise.all([a.stop(), b.stop()])
    await store.stop()
  }
  await upstream.stop()
}
