import { randomUUID } from 'node:crypto'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import OpenAI from 'openai'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { send } from '../support/client.js'
import { startGateway } from '../support/gateway.js'
import { OPENCLAW_NODE, startOpenClaw } from '../support/openclaw.js'
import { connectOperator, createNode, newDevice, startEdge } from '../support/openclaw-clients.js'
import { ROOT, until } from '../support/processes.js'
import { gate } from '../support/upstream.js'
import { CELLS, joinAt, LOST, reportRun, scenarios, startRun, tableOf } from './surfaces.js'

/** `npm run openclaw:table` also runs every scenario without Onceward, and writes both results into the guide. */
const WRITES_TABLE = process.env.WRITE_TABLE === '1'
const PRESET = ['--preset', 'openclaw']
/** What a proxy on this machine adds for a client elsewhere. Nothing is ever sent to the address. */
const REMOTE = { 'x-forwarded-for': '203.0.113.9' }

describe.skipIf(!OPENCLAW_NODE)('before the real OpenClaw', () => {
  let openclaw
  let gateway
  let clients
  let through

  /** Resolves when OpenClaw has nothing left to run. A duplicate that was only admitted has reached the model by then. */
  async function settled() {
    let [seen, since] = [-1, 0]
    const quiet = () => {
      if (seen !== openclaw.model.calls.length) [seen, since] = [openclaw.model.calls.length, Date.now()]
      return Date.now() - since > (WRITES_TABLE ? 35_000 : 2000)
    }
    await until('the model to be left alone', quiet, 300_000)
  }

  beforeAll(async () => {
    openclaw = await startOpenClaw((config) => {
      Object.assign(config.gateway, { trustedProxies: ['127.0.0.1'], tools: { allow: ['nodes'] } })
      config.hooks.allowRequestSessionKey = true
    })
    const agent = { url: `${openclaw.url}/v1/chat/completions`, token: openclaw.token, model: 'openclaw' }
    const config = { agent, gateway: { trusted_proxies: ['127.0.0.1'] } }
    gateway = await startGateway({ upstream: openclaw.url, args: PRESET, config })
    clients = await joinAt(gateway.url, openclaw)
    through = scenarios(clients)
    const directClients = WRITES_TABLE ? await joinAt(openclaw.url, openclaw) : undefined
    const direct = directClients && scenarios(directClients)

    await through.beforeRestart()
    await direct?.beforeRestart()
    await settled()
    await openclaw.restart(async () => {
      await gateway.stop()
      gateway = await gateway.again()
    })
    await through.afterRestart()
    await direct?.afterRestart()
    await openclaw.model.reached(through.result(LOST, 'restart').id)
    await settled()

    if (!direct) return
    directClients.stop()
    const guide = join(ROOT, 'docs', 'openclaw.md')
    const table = tableOf(direct, through)
    writeFileSync(
      guide,
      readFileSync(guide, 'utf8').replace(/^\| Surface \|.*(\n\|.*)*/m, () => table),
    )
  }, 1_200_000)

  afterAll(async () => {
    clients?.stop()
    await openclaw?.stop()
  })

  test.each(CELLS)('%s, %s: one run, and one answer for all', (name, kind) => {
    const { runs, answers } = through.result(name, kind)
    expect(answers[0]).not.toBeInstanceOf(Error)
    expect(answers).toEqual(answers.map(() => answers[0]))
    expect(runs).toBe(1)
  })

  test('a rescued completion reaches the session that was granted', () => {
    const { id } = through.result(LOST, 'restart')
    expect(openclaw.model.calls.find(({ prompt }) => prompt.includes(id)).body).toContain(`session=agent:main:${id}`)
  })

  test('a completion with no grant, or from another device, stays refused', async () => {
    const stranger = createNode(gateway.url, openclaw.token)
    await stranger.pair(clients.operator)
    const granted = randomUUID()
    await startRun(clients, granted)
    for (const answer of [await reportRun(clients, randomUUID()), await reportRun({ node: stranger }, granted)])
      expect(answer).toMatchObject({ handled: false, reason: 'unmatched_exec_event' })
    stranger.stop()
  })

  test('a client that leaves during an agent run gets its result on the next connection', async () => {
    const [id, model, accepted, deviceIdentity] = [randomUUID(), gate(), gate(), newDevice()]
    const params = { message: id, sessionKey: `agent:main:${id}`, idempotencyKey: id }
    openclaw.model.hold(id, model.opened)
    const first = await connectOperator(gateway.url, openclaw.token, { deviceIdentity })
    first.request('agent', params, { expectFinal: true }).catch(() => {})
    await openclaw.model.reached(id)
    await first.stopAndWait()
    const second = await connectOperator(gateway.url, openclaw.token, { deviceIdentity })
    const result = second.request('agent', params, { expectFinal: true, onAccepted: accepted.open })
    await accepted.opened
    model.open()
    expect(await result).toMatchObject({ runId: id, status: 'ok' })
    expect(openclaw.model.turns(id)).toBe(1)
    second.stop()
  })

  describe.each([false, true])('the stock openai SDK, stream: %s,', (stream) => {
    async function ask(id: string, options: object) {
      const sdk = new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: openclaw.token, ...options })
      const answer = await sdk.chat.completions.create({
        model: 'openclaw',
        stream,
        messages: [{ role: 'user', content: id }],
      })
      if (!stream) return answer.choices[0].message.content
      let text = ''
      for await (const chunk of answer) text += chunk.choices[0]?.delta.content ?? ''
      return text
    }

    test('gets its answer from one run when the model outlasts its timeout', async () => {
      const id = randomUUID()
      openclaw.model.hold(
        id,
        openclaw.model.reached(id).then(() => sleep(1500)),
      )
      expect(await ask(id, { timeout: 1000, maxRetries: 20 })).toMatch(/^reply /)
      expect(openclaw.model.turns(id)).toBe(1)
    })

    test('runs two deliberate identical calls twice', async () => {
      const id = randomUUID()
      expect(await ask(id, {})).not.toBe(await ask(id, {}))
      expect(openclaw.model.turns(id)).toBe(2)
    })
  })

  test("OpenClaw's own refusals free the key", async () => {
    const key = randomUUID()
    const status = async (path: string, token: string, body: object) => {
      const answer = await send(gateway.url, path, {
        key,
        headers: { authorization: `Bearer ${token}` },
        body: JSON.stringify(body),
      })
      expect(answer.headers['onceward-status']).toBe('executed')
      return answer.status
    }
    for (const _ of [1, 2]) {
      expect(await status('/v1/chat/completions', 'wrong', {})).toBe(401)
      expect(await status('/hooks/agent', 'wrong', {})).toBe(401)
      expect(await status('/hooks/agent', openclaw.hookToken, {})).toBe(400)
      expect(await status('/hooks/unmapped', openclaw.hookToken, {})).toBe(404)
      expect(await status('/tools/invoke', openclaw.token, { tool: 'none' })).toBe(404)
    }
    const invoke = (nodeId: string, command: string) =>
      clients.operator.request('node.invoke', { nodeId, command, params: { title: key }, idempotencyKey: key })
    await expect(invoke(clients.node.id, 'camera.snap')).rejects.toThrow('not allowed')
    await invoke(clients.node.id, 'system.notify')
    expect(clients.node.runs(key)).toBe(1)
  })

  describe('a remote client', () => {
    async function access(url: string, headers: object) {
      const edge = await startEdge(url, headers)
      onTestFinished(edge.stop)
      const granted = async (options: object) => {
        const client = await connectOperator(edge.url, openclaw.token, options)
        client.stop()
        return client.hello.auth.scopes
      }
      const refused = (error) => error.details?.code ?? error.message
      return {
        newDevice: await granted({ deviceIdentity: newDevice() }).catch(refused),
        noDevice: await granted({ clientName: 'gateway-client', mode: 'backend' }).catch(refused),
      }
    }

    test("has the access that it has without Onceward, and not a local client's", async () => {
      const [remote, local] = [await access(openclaw.url, REMOTE), await access(openclaw.url, {})]
      expect(local).toEqual({ newDevice: ['operator.admin'], noDevice: ['operator.admin'] })
      expect(remote).toEqual({ newDevice: 'PAIRING_REQUIRED', noDevice: [] })
      expect([await access(gateway.url, REMOTE), await access(gateway.url, {})]).toEqual([remote, local])
    })

    test('is refused when it comes through a proxy that Onceward does not trust', async () => {
      const wary = await startGateway({ upstream: openclaw.url, args: PRESET })
      for (const claim of [REMOTE, { 'x-forwarded-proto': 'https' }, { 'x-real-ip': '127.0.0.1' }]) {
        const headers = { ...claim, authorization: `Bearer ${openclaw.token}` }
        const answer = await send(wary.url, '/v1/chat/completions', { key: 'k', headers })
        expect([answer.status, answer.json().error.type]).toEqual([403, 'proxy_attribution_required'])
        expect(Object.values(await access(wary.url, claim)).filter(Array.isArray)).toEqual([])
      }
    })
  })
})
