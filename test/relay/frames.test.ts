import { once } from 'node:events'
import fc from 'fast-check'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { freePort, until } from '../support/processes.js'
import { accept, codeOf, connect, openSocket, silent, startMockOpenClaw, startRelay } from './support.js'

const MIB = 1024 * 1024
let openclaw
let relay
beforeAll(async () => {
  const verifyClient = ({ req }, done) => done(req.url !== '/forbidden', 403, 'not you')
  openclaw = await startMockOpenClaw({ verifyClient })
  relay = await startRelay(openclaw, { config: { gateway: { trusted_proxies: ['127.0.0.1'] } } })
})
afterAll(() => openclaw.stop())

const wire = (frames) => frames.map(({ data, binary }) => [binary, data.toString('hex')])

describe('frames', () => {
  const word = fc.constantFrom('req', 'res', 'event', 'agent', 'send', 'node.event', 'exec.finished', 'connect', 'x')
  const name = fc.constantFrom('type', 'id', 'method', 'params', 'idempotencyKey', 'payload', 'event', 'payloadJSON')
  const junk = fc.oneof(
    fc.uint8Array({ maxLength: 200 }).map((bytes) => ({ data: Buffer.from(bytes), binary: true })),
    fc
      .oneof(
        fc.string({ unit: 'grapheme' }),
        fc.json(),
        fc.constant('{"type":"req","idempotencyKey":"node.event \\u00'),
        fc.dictionary(name, fc.oneof(word, fc.jsonValue({ maxDepth: 1 })), { maxKeys: 2 }).map(JSON.stringify),
      )
      .map((text) => ({ data: Buffer.from(text), binary: false })),
  )

  test.each(['operator', 'node'])(
    'of the role %s pass unchanged and in order, with claimed calls among them',
    async (role) => {
      const client = await connect(relay, { role })
      const server = openclaw.sideOf(client)
      const callFrame = (key) => {
        const event = { event: 'agent.request', payload: { key } }
        const [method, params] = role === 'node' ? ['node.event', event] : ['send', { idempotencyKey: key }]
        return { data: Buffer.from(JSON.stringify({ type: 'req', id: key, method, params })), binary: false }
      }
      const answerFrame = (id) => ({ data: Buffer.from(`{"id":"${id}", "type":"res","ok":true}`), binary: false })
      async function cross(from, to, frames) {
        const start = to.frames.length
        for (const { data, binary } of frames) from.ws.send(data, { binary })
        await until('the frames', () => to.frames.length >= start + frames.length)
        expect(wire(to.frames.slice(start))).toEqual(wire(frames))
      }
      const property = fc.asyncProperty(
        fc.array(fc.option(junk, { freq: 4 }), { maxLength: 60, size: 'max' }),
        async (plan) => {
          const keys = plan.map((frame) => (frame ? undefined : openclaw.key(silent)))
          await cross(
            client,
            server,
            plan.map((frame, at) => frame ?? callFrame(keys[at])),
          )
          await cross(
            server,
            client,
            plan.map((frame, at) => frame ?? answerFrame(keys[at])),
          )
        },
      )
      await fc.assert(property, { seed: 4, numRuns: 25 })
    },
  )

  test('do not wait behind a duplicate that waits for its answer', async () => {
    const params = { idempotencyKey: openclaw.key(silent) }
    const client = await connect(relay)
    const ids = [client.start('node.invoke', params), client.start('node.invoke', params)]
    expect((await client.call('exec.approval.resolve', {})).ok).toBe(true)
    ;(await openclaw.reached(params.idempotencyKey)).ok({ done: true })
    for (const id of ids) expect((await client.answer(id)).payload).toEqual({ done: true })
  })

  test.each(['client', 'upstream'])('are read no faster than a slow %s takes them', async (slow) => {
    const client = await connect(relay)
    const [reader, writer] = slow === 'client' ? [client, openclaw.sideOf(client)] : [openclaw.sideOf(client), client]
    const before = reader.frames.length
    reader.ws.pause()
    // More than the relay would hold before it dropped the reader, were it to go on reading.
    const frame = Buffer.alloc(MIB, 1)
    for (let n = 0; n < 90; n++) writer.ws.send(frame)
    let [last, steady] = [-1, 0]
    await until('the writer to stall', () => {
      steady = writer.ws.bufferedAmount === last ? steady + 1 : 0
      last = writer.ws.bufferedAmount
      return steady > 10
    })
    expect(last).toBeGreaterThan(40 * MIB)
    reader.ws.resume()
    await until('every frame', () => reader.frames.length === before + 90)
    reader.frames.length = 0
  })

  test('that a slow client has not read do not keep an answer from being stored', async () => {
    const params = { idempotencyKey: openclaw.key(silent) }
    const client = await connect(relay)
    client.start('send', params)
    client.ws.pause()
    const request = await openclaw.reached(params.idempotencyKey)
    for (let n = 0; n < 24; n++) request.connection.ws.send(Buffer.alloc(MIB))
    request.ok({ text: 'x'.repeat(3 * MIB) })
    expect((await (await connect(relay)).call('send', params)).payload.text).toHaveLength(3 * MIB)
    client.ws.terminate()
  })

  test('over the limits end the connection', async () => {
    const client = await connect(relay)
    client.ws.send(Buffer.alloc(25 * MIB + 1))
    expect((await client.closed)[0]).toBe(1009)
    const stranger = await openSocket(relay.url)
    await until('the challenge', () => stranger.frames.length)
    stranger.ws.send(Buffer.alloc(2 * MIB))
    expect((await stranger.closed)[0]).toBe(1006)
  })
})

describe('a connection', () => {
  test('carries pings and closes both ways', async () => {
    for (const [from, code] of [
      ['client', 4000],
      ['server', 4001],
      ['client', 1006],
      ['server', 1006],
      ['client', 1005],
    ]) {
      const client = await connect(relay)
      const [near, far] = from === 'client' ? [client, openclaw.sideOf(client)] : [openclaw.sideOf(client), client]
      near.ws.ping('beat')
      await Promise.all([once(far.ws, 'ping'), once(near.ws, 'pong')])
      if (code === 1006) near.ws.terminate()
      else code === 1005 ? near.ws.close() : near.ws.close(code, 'why')
      expect(await far.closed).toEqual([code, code >= 4000 ? 'why' : ''])
    }
  })

  test.each(['/plugin/../x?a=%2f', '/desktop/observe?t=1'])(
    'to %s keeps its path, protocol and frames',
    async (path) => {
      const finishRequest = (request) => Object.assign(request, { path }).end()
      const client = await openSocket(relay.url, ['binary', 'other'], { finishRequest })
      const server = openclaw.connections.at(-1)
      client.ws.send(Buffer.alloc(2 * MIB, 7))
      server.ws.send('hello')
      await until('both frames', () => server.frames.length && client.frames.length)
      expect([server.upgrade.url, client.ws.protocol, server.frames[0].data.length]).toEqual([path, 'binary', 2 * MIB])
    },
  )

  test('is refused as the upstream refused it, or when there is none', async () => {
    await expect(openSocket(`${relay.url}/forbidden`)).rejects.toThrow('403')
    const lonely = await startRelay({ url: `http://127.0.0.1:${await freePort()}` })
    await expect(openSocket(lonely.url)).rejects.toThrow('502')
    expect(lonely.output()).toContain('agent.url and agent.token are not both set')
  })

  test('keeps Host and Origin, and looks local only when it is', async () => {
    const seen = async (headers, localAddress = undefined) =>
      openclaw.sideOf(await connect(relay, {}, { headers, localAddress })).upgrade.headers
    const local = await seen({ origin: 'https://ui.test', host: 'ui.test' })
    expect(local).toMatchObject({ origin: 'https://ui.test', host: 'ui.test' })
    expect(Object.keys(local).filter((header) => header.includes('forwarded'))).toEqual([])
    const claims = { 'x-forwarded-for': '203.0.113.9', 'x-auth-request-email': 'ann@ui.test' }
    expect(await seen(claims)).toMatchObject({ ...claims, 'x-forwarded-for': '203.0.113.9, 127.0.0.1' })
    if (process.platform !== 'linux') return
    const untrusted = await seen(claims, '127.0.0.2')
    expect([untrusted['x-forwarded-for'], untrusted['x-auth-request-email']]).toEqual(['127.0.0.2', undefined])
  })
})

describe('a stop', () => {
  test('by SIGTERM refuses new calls, finishes open ones, and keeps nodes until then', async () => {
    const gateway = await startRelay(openclaw)
    const [idle, busy, node] = [
      await connect(gateway),
      await connect(gateway),
      await connect(gateway, { role: 'node' }),
    ]
    const idempotencyKey = openclaw.key(accept)
    const id = busy.start('agent', { idempotencyKey })
    await busy.answer(id)
    const exited = gateway.stop()
    expect((await idle.closed)[0]).toBe(1012)
    const late = openclaw.key()
    expect((await busy.call('send', { idempotencyKey: late })).error).toMatchObject({ retryable: true })
    expect((await node.call('node.invoke.result', {})).ok).toBe(true)
    ;(await openclaw.reached(idempotencyKey)).ok({ status: 'ok' })
    expect([(await busy.closed)[0], (await node.closed)[0], (await exited).code]).toEqual([1012, 1012, 0])
    expect([busy.answers(id).length, openclaw.effects(late)]).toEqual([2, 0])
    const next = await connect(await gateway.again())
    expect((await next.answer(next.start('agent', { idempotencyKey }), 2)).payload).toEqual({ status: 'ok' })
    expect(openclaw.effects(idempotencyKey)).toBe(1)
  })

  test('by SIGKILL, or a call that outlasts its client and the timeout, ends in doubt', async () => {
    const config = { store: { lease: '1s' }, gateway: { upstream_timeout: '4s' } }
    const gateway = await startRelay(openclaw, { config })
    const keys = [openclaw.key(silent), openclaw.key(silent)]
    ;(await connect(gateway)).start('send', { idempotencyKey: keys[0] })
    await openclaw.reached(keys[0])
    await gateway.stop('SIGKILL')
    const again = await gateway.again({ config: { ...config, gateway: { upstream_timeout: '300ms' } } })
    const leaver = await connect(again)
    leaver.start('send', { idempotencyKey: keys[1] })
    leaver.ws.close()
    await (await openclaw.reached(keys[1])).connection.closed
    const client = await connect(again)
    for (const idempotencyKey of keys) {
      expect(codeOf(await client.call('send', { idempotencyKey }))).toBe('outcome_unknown')
      expect(openclaw.effects(idempotencyKey)).toBe(1)
    }
  })
})
