import { once } from 'node:events'
import { request } from 'node:http'
import { gzipSync } from 'node:zlib'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { startGateway } from '../support/gateway.js'
import { freePort, until } from '../support/processes.js'
import { gate } from '../support/upstream.js'
import { finished, getTurns, post, startAgent, TOKEN, untilTurns } from './support.js'

let agent
let gateway
let url

const configOf = (more = {}, events = {}) => ({
  gateway: { node_events: { token: TOKEN, ...events }, trusted_proxies: ['127.0.0.1'] },
  tenants: { header: 'x-tenant-id' },
  agent: { url: agent.url, token: 'agent-token', model: 'm' },
  ...more,
})
const start = (config) => startGateway({ upstream: agent.server.url, config })
const json = async (from, ...command) => JSON.parse((await from.cli('sessions', ...command, '--json')).stdout)

beforeAll(async () => {
  agent = await startAgent()
  gateway = await start(configOf({ inbox: { webhook: { url: `${agent.server.url}/hook`, token: 'hook-token' } } }))
  url = gateway.url
})
afterAll(() => agent.server.stop())

describe.concurrent('one gateway', () => {
  test('an event sent twice gives one turn, with the earlier turns as context', async () => {
    const { payload } = finished('a/b c', 'one')
    expect(await post(url, finished('a/b c', 'one'))).toMatchObject({
      status: 202,
      body: { processed: true, enqueued: true },
    })
    const again = await post(url, { event: 'exec.finished', payloadJSON: JSON.stringify(payload) })
    expect([again.status, again.body]).toEqual([200, { processed: false, reason: 'DUPLICATE_EVENT' }])
    await until('the log line', () => /\[DEDUPE\] DUPLICATE_EVENT.*one/.test(gateway.output()))
    await untilTurns(url, 'a/b c')
    await post(url, finished('a/b c', 'two'))
    const [first, second] = await untilTurns(url, 'a/b c', 2)
    expect(first).toMatchObject({ turn: 1, events: [{ event: 'exec.finished', runId: 'one' }] })
    expect(agent.callsFor('one')).toHaveLength(1)
    const [call] = agent.callsFor('two')
    expect(call.headers).toMatchObject({ authorization: 'Bearer agent-token', 'idempotency-key': second.id })
    expect(JSON.parse(call.body).messages.map(({ content }) => content)).toEqual([
      first.prompt,
      first.reply,
      second.prompt,
    ])
    expect(await (await getTurns(url, 'a/b c', '?after=1')).json()).toEqual({ turns: [second], more: false })
    expect(await (await getTurns(url, 'a/b c', '?limit=1')).json()).toEqual({ turns: [first], more: true })
    expect((await getTurns(url, 'a/b c', '?after=x')).status).toBe(400)
  })

  test('the token is checked before the body is read', async () => {
    const headers = { authorization: 'Bearer wrong', 'content-length': 1000 }
    const unfinished = request(`${url}/_onceward/events`, { method: 'POST', headers }).on('error', () => {})
    unfinished.flushHeaders()
    expect((await once(unfinished, 'response'))[0].statusCode).toBe(401)
    unfinished.destroy()
    expect((await getTurns(url, 'k', '', { headers: { authorization: '' } })).status).toBe(401)
  })

  test.each([
    [{ event: 'exec.finished', payload: { runId: 'r' } }, 422, 'payload.sessionKey is missing'],
    [{ event: 'exec.finished', payload: { sessionKey: 's', runId: ' ' } }, 422, 'payload.runId is missing'],
    [{ event: 'exec.finished', payloadJSON: '{' }, 422, 'payloadJSON'],
    [{ payload: {} }, 422, 'event is missing'],
    ['null', 422, 'must be an object'],
    ['{', 400, 'not valid JSON'],
  ])('%j is refused with its fault named', async (body, status, detail) => {
    expect(await post(url, body)).toMatchObject({ status, body: { detail: expect.stringContaining(detail) } })
  })

  test('a batch is answered event by event, and is no success if one is refused', async () => {
    const batch = [finished('batch', 'b1'), finished('batch', 'b1'), finished('batch', 'b2')]
    const sent = await post(url, gzipSync(`\ufeff${JSON.stringify(batch)}`), { 'content-encoding': 'gzip' })
    expect([sent.status, ...sent.body.results.map(({ processed }) => processed)]).toEqual([202, true, false, true])
    const mixed = await post(url, { events: [finished('batch', 'b3'), {}] })
    expect(mixed).toMatchObject({ status: 422, body: { results: [{ enqueued: true }, { code: 'body_invalid' }] } })
    expect((await post(url, Array(1001).fill(batch[0]))).status).toBe(413)
  })

  test('tenants do not share marks or transcripts', async () => {
    await post(url, finished('shared', 'tenant-run'))
    await untilTurns(url, 'shared')
    const headers = { 'x-tenant-id': 'acme' }
    expect((await (await getTurns(url, 'shared', '', { headers })).json()).turns).toEqual([])
    expect((await post(url, finished('shared', 'tenant-run'), headers)).status).toBe(202)
  })

  test('turns are followed as SSE, and resumed with Last-Event-ID', async () => {
    const follow = async (more) => {
      const response = await getTurns(url, 'live', '?after=0', { headers: { accept: 'text/event-stream', ...more } })
      return async () => {
        let text = ''
        for await (const piece of response.body.pipeThrough(new TextDecoderStream())) {
          text += piece
          if (/id: 2\n.*\n\n/.test(text)) break
        }
        return [...text.matchAll(/^data: (.*)$/gm)].map((match) => JSON.parse(match[1]).turn)
      }
    }
    const fromStart = await follow({})
    await post(url, finished('live', 'l1'))
    await untilTurns(url, 'live')
    const resumed = await follow({ 'last-event-id': '1' })
    await post(url, finished('live', 'l2'))
    expect([await fromStart(), await resumed()]).toEqual([[1, 2], [2]])
  })

  test('the webhook is tried again with the same key and body', async () => {
    const calls = () => agent.server.callsTo('/hook').filter(({ body }) => body.includes('hooked'))
    agent.server.on('/hook', (response, call) => response.writeHead(call === calls()[0] ? 500 : 204).end())
    await post(url, finished('hooked', 'h1'))
    const [turn] = await untilTurns(url, 'hooked')
    await until('two tries', () => calls().length === 2)
    for (const { headers, body } of calls()) {
      expect(headers).toMatchObject({ 'idempotency-key': turn.id, authorization: 'Bearer hook-token' })
      expect(JSON.parse(body)).toEqual({ ...turn, tenant: 'default', sessionKey: 'hooked' })
    }
  })

  test('a 429 is tried again, and a 400 is a dead letter that skip discards', async () => {
    agent.on('busy', (response) => agent.callsFor('busy').length === 1 && response.writeHead(429).end())
    agent.on('poison', (response) => response.writeHead(400).end('{"error":{"message":"bad agent-token"}}'))
    await post(url, [finished('limited', 'busy'), finished('poisoned', 'poison')])
    await untilTurns(url, 'limited')
    const [listed] = await until(
      'the listing',
      async () => (await json(gateway, 'list', '--state', 'dead-letters')).map((row) => [row])[0],
    )
    expect(listed.sessionKey).toBe('poisoned')
    expect((await gateway.cli('sessions', 'show', 'poisoned')).stdout).toContain(
      'poison: The agent answered 400: bad ***',
    )
    expect(await json(gateway, 'skip', 'poisoned')).toEqual({ deadLetters: 1 })
    expect((await gateway.cli('sessions', 'skip', 'poisoned')).code).toBe(1)
  })

  test('a broken connection parks the session, loudly, until it is retried', async () => {
    agent.on('cut', (response) => agent.callsFor('cut').length === 1 && response.destroy())
    await post(url, finished('broken', 'cut'))
    await until('the log line', () => /session is parked/.test(gateway.output()))
    await until('the listing', async () =>
      (await gateway.cli('sessions', 'list', '--state', 'parked')).stdout.includes('broken'),
    )
    expect(agent.callsFor('cut')).toHaveLength(1)
    expect((await gateway.cli('sessions', 'retry', 'broken')).stdout).toContain('Turn 1 will be tried again')
    await untilTurns(url, 'broken')
    const [first, second] = agent.callsFor('cut')
    expect(second.body).toEqual(first.body)
  })
})

describe.concurrent('gateways of their own', () => {
  test('SIGTERM lets the turn under way finish, and an instance with no agent still queues', async () => {
    const held = gate()
    agent.on('slow', () => held.opened)
    const first = await start(configOf())
    await post(first.url, finished('drain', 'slow'))
    await agent.reached('slow')
    const stopped = first.stop()
    await until('the drain', async () => (await fetch(`${first.url}/_onceward/readyz`)).status === 503)
    held.open()
    expect((await stopped).code).toBe(0)
    const next = await first.again({ config: configOf({ agent: {}, inbox: { max_pending: 1 } }) })
    await until('the warning', () => next.output().includes('nobody here answers'))
    expect(await untilTurns(next.url, 'drain')).toHaveLength(1)
    const answers = []
    for (const runId of ['slow', 'fits', 'extra']) answers.push(await post(next.url, finished('drain', runId)))
    expect(answers.map(({ status }) => status)).toEqual([200, 202, 429])
    expect(answers[2].headers['retry-after']).toBe('1')
  })

  test('with the guard off twins appear and analyze finds them; an agent that starts late gets every event', async () => {
    const port = await freePort()
    const late = { agent: { url: `http://127.0.0.1:${port}/v1/chat/completions` } }
    const own = await start(configOf(late, { dedupe_enabled: false }))
    await post(own.url, finished('twins', 'same'))
    await until('a back-off', () => own.output().includes('cannot be reached'))
    const started = await startAgent({ port })
    await untilTurns(own.url, 'twins')
    for (const [index, runId] of ['same', 'different', 'another'].entries()) {
      expect((await post(own.url, finished('twins', runId))).status).toBe(202)
      await untilTurns(own.url, 'twins', index + 2)
    }
    const found = await json(own, 'analyze', '--pattern', 'identical_consecutive_turns', '--since', '7d')
    expect(found).toMatchObject({ turns: 4, rate: 0.25, duplicates: [{ session: 'twins', where: 'turn 2' }] })
    await started.server.stop()
  })

  test('an agent behind the proxy is waited for while the proxy cannot reach it', async () => {
    const [port, agentPort] = [await freePort(), await freePort()]
    const config = configOf({ agent: { url: `http://127.0.0.1:${port}/v1/chat/completions` } })
    const own = await startGateway({ upstream: `http://127.0.0.1:${agentPort}`, port, config })
    await post(own.url, finished('proxied', 'p1'))
    await until('a back-off', () => own.output().includes('answered 502'))
    const started = await startAgent({ port: agentPort })
    await untilTurns(own.url, 'proxied')
    expect(started.seen()).toEqual(['p1'])
    await started.server.stop()
  })

  test('without a token the endpoint is off', async () => {
    expect(await post((await start({})).url, finished('s', 'r'))).toMatchObject({
      status: 404,
      body: { code: 'not_found' },
    })
  })
})
