import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { expect } from 'vitest'
import { startGateway } from '../support/gateway.js'
import { startNginx } from '../support/nginx.js'
import { until } from '../support/processes.js'
import { answerOnce, startUpstream } from '../support/upstream.js'

/** `DRILL_OPERATIONS=1000` is the short form. */
export const OPERATIONS = Number(process.env.DRILL_OPERATIONS ?? 20_000)
const AT_ONCE = 48
/** An operation's third copy follows this many operations later, so that many straddle each fault. */
const LAG = Math.ceil(OPERATIONS / 10)
const PATIENCE_MS = 120_000

type Fleet = Awaited<ReturnType<typeof startFleet>>

/** Gateways with a data folder each, as on separate machines, behind the shipped nginx config. */
export async function startFleet(store: string, size: number, settings = {}) {
  const upstream = await startUpstream()
  const effects = new Map<string, number>()
  upstream.on('/charges', async (response, { body }) => {
    const { key } = JSON.parse(String(body))
    effects.set(key, (effects.get(key) ?? 0) + 1)
    await sleep(Math.random() * 20)
    answerOnce(response)
  })
  const config = { gateway: { trusted_proxies: ['127.0.0.1'] }, store: settings, log: { level: 'warn' } }
  const gateways = await Promise.all(
    Array.from({ length: size }, () => startGateway({ upstream: upstream.url, store, config })),
  )
  const ports = gateways.map(({ port }) => port)
  const nginx = await startNginx(ports, [['10.0.0.0/8 1', '127.0.0.1 1']])
  return { upstream, effects, gateways, nginx }
}

/** What a fault script can wait for. */
export interface Progress {
  /** Resolves when a further share of the operations has been answered. */
  advance(share: number): Promise<unknown>
  failures(): number
}

/**
 * Sends each operation three times, twice at once and once later, while `faults` runs. The stream lasts until both the
 * operations and the faults are done. A request that fails in a way that says "retry" is counted and sent again.
 */
export async function drill(name: string, fleet: Fleet, faults: (progress: Progress) => Promise<void>) {
  const client = fleet.nginx.client()
  const keys: string[] = []
  const answers = new Map<string, string[]>()
  const failures: Record<string, number> = {}
  const doubted = new Set<string>()
  const failed = () => Object.values(failures).reduce((sum, count) => sum + count, 0)

  async function attempt(key: string) {
    const headers = { 'idempotency-key': key, 'content-type': 'application/json' }
    const answer = await client.request({ method: 'POST', path: '/charges', headers, body: JSON.stringify({ key }) })
    const text = await answer.body.text()
    if (answer.statusCode === 200) return { text }
    return { code: JSON.parse(text).code, final: answer.headers['x-should-retry'] === 'false' }
  }

  async function deliver(key: string) {
    for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(100 + Math.random() * 200)) {
      const { text, code, final } = await attempt(key).catch((error) => ({ code: error.code ?? error.name }))
      if (text) return void answers.set(key, [...(answers.get(key) ?? []), text])
      failures[code] = (failures[code] ?? 0) + 1
      if (code === 'outcome_unknown') doubted.add(key)
      if (final) return
    }
  }

  let faulting = true
  let repeated = 0
  async function work() {
    while (faulting || keys.length < OPERATIONS) {
      const key = randomUUID()
      const late = keys.push(key) > LAG ? [keys[repeated++]] : []
      await Promise.all([key, key, ...late].map(deliver))
    }
    while (repeated < keys.length) await deliver(keys[repeated++])
  }

  const advance = (share: number) => {
    const goal = answers.size + share * OPERATIONS
    return until('the stream to go on', () => answers.size >= goal, 5 * PATIENCE_MS)
  }
  const script = faults({ advance, failures: failed }).finally(() => {
    faulting = false
  })
  await Promise.all([script, ...Array.from({ length: AT_ONCE }, work)])
  await client.close()

  const listed = await fleet.gateways[0].cli('keys', 'list', '--state', 'in-doubt', '--json')
  const counts = {
    operations: keys.length,
    answers: [...answers.values()].flat().length,
    effects: fleet.effects.size,
    secondEffects: fleet.upstream.effects('/charges') - fleet.effects.size,
    differingAnswers: [...answers.values()].filter((texts) => new Set(texts).size > 1).length,
    failedRequests: failed(),
    toldInDoubt: doubted.size,
    leftInDoubt: JSON.parse(listed.stdout).length,
  }
  process.stdout.write(`\n${name}\n  ${JSON.stringify(counts)}\n  failures by code: ${JSON.stringify(failures)}\n`)
  await Promise.all([fleet.nginx.stop('SIGKILL'), ...fleet.gateways.map((each) => each.stop('SIGKILL'))])
  await fleet.upstream.stop()

  expect(counts).toMatchObject({ secondEffects: 0, differingAnswers: 0 })
  expect(counts.operations).toBeGreaterThanOrEqual(OPERATIONS)
  // Without this, a fleet that answered nothing would pass.
  expect(keys.filter((key) => !doubted.has(key) && answers.get(key)?.length !== 3)).toEqual([])
  return counts
}
