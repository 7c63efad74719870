import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { runCli, scratchDir } from '../../test/support/processes.js'
import { SHARED_STORES } from '../../test/support/stores.js'
import { checkedWrk, startCountingUpstream } from '../harness/load.js'
import { figure, median, row, runWorker, startOnceward, table } from '../harness/measure.js'

const RECORDS = 2_000_000
/** Long enough to fill the store. The records then expire at 5,000 a second. */
const FILL_MS = Number(process.env.FILL_SECONDS ?? 240) * 1000

async function timed(work: () => Promise<unknown>) {
  const samples = []
  for (let count = 0; count < 3; count++) {
    const start = performance.now()
    await work()
    samples.push(performance.now() - start)
  }
  return `${figure(median(samples))} ms`
}

export default async function fullStore() {
  const upstream = await startCountingUpstream()
  table('A store of 2 million records of 1 KB', 'Work', 'Store', 'Empty', 'Full, and expiring')
  row('`onceward version`', '', await timed(() => runCli(['version'])), '')
  for (const kind of SHARED_STORES) {
    const store = await kind.start()
    await store.command?.('CONFIG', 'SET', 'appendonly', 'no')
    const gateway = await startOnceward(upstream.url, store.url)
    const headers = { authorization: `Bearer ${readFileSync(join(gateway.dataDir, 'admin-token'), 'utf8').trim()}` }
    const cli =
      (...args: string[]) =>
      () =>
        timed(async () => {
          const { code, stderr } = await runCli([...args, ...gateway.deployment])
          if (code !== 0) throw new Error(stderr)
        })
    const api = async (path: string) => {
      if (!(await fetch(`${gateway.adminUrl}/api/${path}`, { headers })).ok) throw new Error(`${path} failed`)
    }
    const measures = {
      'Fresh requests': async () => {
        await checkedWrk(upstream, gateway)
        const { rate, p99Ms } = await checkedWrk(upstream, gateway, { seconds: 10 })
        return `${figure(rate)} a second, p99 ${figure(p99Ms)} ms`
      },
      '`keys list`': cli('keys', 'list'),
      '`keys list --state in-doubt`': cli('keys', 'list', '--state', 'in-doubt'),
      '`report`': cli('report', '--out', join(scratchDir(), 'week.pdf')),
      "The console's data": () => timed(() => Promise.all(['overview?since=7d', 'attention', 'tenants'].map(api))),
    }
    const empty = {}
    for (const [name, measure] of Object.entries(measures)) empty[name] = await measure()
    const firstExpiry = Date.now() + FILL_MS / (store.command ? 3 : 1)
    await runWorker('fill.mjs', store.url, scratchDir(), RECORDS, firstExpiry, firstExpiry + RECORDS / 5)
    if (Date.now() > firstExpiry + 20_000)
      throw new Error('Records expired before the store was full. Raise FILL_SECONDS.')
    await sleep(Math.max(0, firstExpiry - Date.now()))
    for (const [name, measure] of Object.entries(measures)) row(name, kind.name, empty[name], await measure())
    await gateway.stop()
    await store.stop()
  }
  await upstream.stop()
}
