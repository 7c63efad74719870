import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { finished, post, TOKEN, untilTurns } from '../inbox/support.js'
import { startGateway } from '../support/gateway.js'
import { OPENCLAW_NODE, startOpenClaw } from '../support/openclaw.js'
import { runCli, until } from '../support/processes.js'

describe.skipIf(!OPENCLAW_NODE)('the inbox before the real OpenClaw', () => {
  let openClaw
  let gateway
  const analyze = async () =>
    JSON.parse((await runCli(['sessions', 'analyze', '--path', openClaw.stateDir, '--since', '7d', '--json'])).stdout)
  const chat = async (sessionKey: string, content: string) => {
    const response = await fetch(`${openClaw.url}/v1/chat/completions`, {
      method: 'POST',
      headers: {
        authorization: `Bearer ${openClaw.token}`,
        'content-type': 'application/json',
        'x-openclaw-session-key': sessionKey,
      },
      body: JSON.stringify({ model: 'openclaw', messages: [{ role: 'user', content }] }),
    })
    expect(response.status).toBe(200)
  }

  beforeAll(async () => {
    openClaw = await startOpenClaw()
    const agent = { url: `${openClaw.url}/v1/chat/completions`, token: openClaw.token }
    const config = { gateway: { preset: 'openclaw', node_events: { token: TOKEN } }, agent }
    gateway = await startGateway({ upstream: openClaw.url, config })
  }, 300_000)
  afterAll(() => openClaw?.stop())

  test('an event sent three times, with a restart between, gives one model run in its own session', async () => {
    await chat('agent:main:work', 'said-in-the-session')
    expect((await post(gateway.url, finished('Work', 'run-one'))).status).toBe(202)
    expect((await post(gateway.url, finished('work', 'run-one'))).status).toBe(200)
    const [turn] = await untilTurns(gateway.url, 'work', 1, 120_000)
    await gateway.stop('SIGKILL')
    gateway = await gateway.again()
    expect((await post(gateway.url, finished('agent:main:work', 'run-one'))).status).toBe(200)
    await post(gateway.url, finished('work', 'run-two'))
    await untilTurns(gateway.url, 'work', 2, 120_000)
    expect(turn.reply).toMatch(/^reply /)
    expect([openClaw.model.runs('run-one'), openClaw.model.runs('run-two')]).toEqual([1, 1])
    const { body } = openClaw.model.calls.find(({ prompt }) => prompt.includes('run-two'))
    expect(body).toContain('said-in-the-session')
    expect(body.match(/run-one/g)).toHaveLength(1)
  })

  test('an event for a session that OpenClaw will not open is a dead letter', async () => {
    await post(gateway.url, [finished('subagent:x', 'run-reserved'), finished('agent:nobody:main', 'run-unknown')])
    await until('two dead letters', () => gateway.output().match(/set aside as a dead letter/g)?.length === 2)
    expect(openClaw.model.runs('run-reserved') + openClaw.model.runs('run-unknown')).toBe(0)
  })

  test('analyze passes distinct completions, and finds a request that really ran twice', async () => {
    expect(await analyze()).toMatchObject({ turns: 3, duplicates: [], unreadable: [] })
    // Long enough for OpenClaw to store it compressed.
    const content = `sent-twice ${'and again '.repeat(300)}`
    for (const _ of [1, 2]) await chat('twice', content)
    expect(openClaw.model.runs('sent-twice')).toBe(2)
    const duplicate = { session: 'agent:main:twice', prompt: expect.stringContaining('sent-twice') }
    expect(await analyze()).toMatchObject({ turns: 5, rate: 0.2, duplicates: [duplicate], unreadable: [] })
  })
})
