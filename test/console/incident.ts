import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { DAY_MS } from '../../src/base/units.js'
import { createOnceward } from '../../src/index.js'
import { openStore } from '../../src/store/open.js'
import { Records } from '../../src/store/records.js'
import { ROLLUP, usageId } from '../../src/telemetry/history/rollup.js'
import { tenantBucket } from '../../src/telemetry/tally.js'
import { newKey, send } from '../support/client.js'
import { type GatewayOptions, startGateway } from '../support/gateway.js'
import { until } from '../support/processes.js'
import { answerOnce, startUpstream } from '../support/upstream.js'
import { api } from '../telemetry/support.js'

const REPLY = JSON.stringify({ choices: [{ message: { content: 'done' } }] })

/** A gateway with an inbox, a library on its store, and ways to get operations and sessions stuck. */
export async function startIncident({ config = {}, ...options }: Partial<GatewayOptions> = {}) {
  const upstream = await startUpstream()
  // An event's output says how the agent takes its turn, until the session is healed.
  const healed = new Set<string>()
  upstream.on('/agent', (response, { body }) => {
    const last = JSON.stringify(JSON.parse(body.toString()).messages.at(-1))
    const [, how, id] = /(break|reject)-([\w-]{36})/.exec(last) ?? []
    if (!how || healed.has(id)) response.end(REPLY)
    else if (how === 'break') response.destroy()
    else response.writeHead(400).end('{}')
  })
  const gateway = await startGateway({
    upstream: upstream.url,
    config: {
      agent: { url: `${upstream.url}/agent`, model: 'any' },
      ...config,
      gateway: { node_events: { token: 'events' }, ...config.gateway },
    },
    ...options,
  })
  const once = await createOnceward({ dataDir: gateway.dataDir, warn() {} })
  const post = (path: string, body: object) => api(gateway, path, { method: 'POST', body: JSON.stringify(body) })
  const session = async (sessionKey: string, tenant = 'default') =>
    (await api(gateway, `/api/session?${new URLSearchParams({ tenant, sessionKey })}`)).json()

  async function emit(sessionKey: string, how: string, headers = {}) {
    const runId = newKey()
    const body = JSON.stringify({ event: 'exec.finished', payload: { sessionKey, runId, output: `${how}-${runId}` } })
    await send(gateway.url, '/_onceward/events', {
      body: Buffer.from(body),
      headers: { authorization: 'Bearer events', ...headers },
    })
    return runId
  }

  return {
    upstream,
    gateway,
    once,
    post,
    session,
    /** A request whose first `breaks` runs lose their answer. */
    async doubt({ breaks = 1, prefix = '/any', key = newKey(), headers = {} } = {}) {
      const path = upstream.path(
        (response, { run }) => (run <= breaks ? response.destroy() : answerOnce(response)),
        prefix,
      )
      const retry = () => send(gateway.url, path, { key, headers, body: Buffer.from('{}') })
      await retry()
      const hash = upstream.callsTo(path)[0].headers['x-onceward-operation'] as string
      return { hash, key, path, retry, effects: () => upstream.effects(path) }
    },
    /** Calls of the library that time out. */
    doubts: (count: number, callOf: (index: number) => object) =>
      Promise.all(
        Array.from({ length: count }, async (_, index) => {
          const call = { route: 'pay', key: newKey(), ...callOf(index) }
          await once.run(call, () => Promise.reject(new DOMException('late', 'TimeoutError'))).catch(() => {})
          return { call, ...(await once.inspect(call)) }
        }),
      ),
    async park(sessionKey: string, tenant = 'default', headers = {}) {
      const runId = await emit(sessionKey, 'break', headers)
      await until('a parked turn', async () =>
        (await api(gateway, '/api/attention'))
          .json()
          .sessions.some((each) => each.sessionKey === sessionKey && each.state === 'parked'),
      )
      return {
        ...(await session(sessionKey, tenant)),
        heal: () => healed.add(runId),
        calls: () => upstream.callsTo('/agent').filter(({ body }) => body.includes(runId)).length,
      }
    },
    async deadLetter(sessionKey: string) {
      const before = (await session(sessionKey)).deadLetters ?? 0
      await emit(sessionKey, 'reject')
      await until('a dead letter', async () => (await session(sessionKey)).deadLetters > before)
    },
    /** Writes tenants' billable, replayed and refused counts into the history of an earlier UTC day, or of today. */
    async recordUsage(daysAgo: number, rows: [string, number[]][]) {
      const store = await openStore(`sqlite:${gateway.dataDir}/onceward.sqlite`, {
        namespace: 'default',
        timeoutMs: 9000,
        warn() {},
      })
      const id = usageId(Date.now() - daysAgo * DAY_MS, tenantBucket(rows[0][0]))
      await new Records(store).update(id, () => ({
        value: ROLLUP.encode({ marks: [], rows, conflicts: [] }),
        ttlMs: DAY_MS,
      }))
      await store.close()
    },
    audit: () =>
      readFileSync(join(gateway.dataDir, 'audit.jsonl'), 'utf8')
        .trimEnd()
        .split('\n')
        .map((line) => JSON.parse(line)),
    async stop() {
      await once.close()
      await Promise.all([gateway.stop('SIGKILL'), upstream.stop()])
    },
  }
}
