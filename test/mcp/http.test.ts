import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { json } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { afterAll, beforeAll, describe, it } from 'vitest'
import { startLossyLink } from '../support/lossy-link.js'
import { CONFIG, connect, held, overHttp, quick, statusOf, TIMED_OUT, textOf } from './support.js'

const asked: { labels: Record<string, string>; route: string }[] = []
const reconciler = createServer(async (request, response) => {
  const facts = await json(request)
  asked.push(facts)
  const known = facts.requestId === 'known'
  response.end(JSON.stringify(known ? { outcome: 'ran', body: 'It was sent.' } : { outcome: 'unknown' }))
})

let world: Awaited<ReturnType<typeof overHttp>>
let world2026: typeof world
beforeAll(async () => {
  await once(reconciler.listen(0, '127.0.0.1'), 'listening')
  const reconcile = { url: `http://127.0.0.1:${reconciler.address().port}` }
  const config = { ...CONFIG, gateway: { max_body: '64KiB' } }
  ;[world, world2026] = await Promise.all([overHttp('2025', config), overHttp('2026', { ...config, reconcile })])
})
afterAll(() => void reconciler.close())

function post(body: unknown, headers = {}, url = `${world.gateway().url}/mcp`) {
  return fetch(url, {
    method: 'POST',
    headers: { 'content-type': 'application/json', accept: 'application/json, text/event-stream', ...headers },
    body: typeof body === 'string' ? body : JSON.stringify(body),
  })
}

describe.concurrent('MCP over Streamable HTTP', () => {
  it.for([
    ['2025', '/mcp', 'replayed'],
    ['2025', '/json', 'replayed'],
    ['2025', '/stateless', 'replayed'],
    ['2026', '/mcp', 'outcome_unknown'],
  ] as const)('runs once when the connection is cut, in %s on %s', async ([era, path, status], { expect }) => {
    const where = era === '2025' ? world : world2026
    const link = await startLossyLink(where.gateway().port)
    const first = await connect(era, { url: `http://127.0.0.1:${link.port}${path}` })
    const args = held()
    first.begin('send', args)
    await where.reached('effect', args.id)
    link.stop()
    const second = await where.connect(path)
    await sleep(300)
    where.release(args.id)
    expect([statusOf(await second.call('send', args)), where.effects(args.id)]).toEqual([status, 1])
    await Promise.all([first.close(), second.close()])
  })

  it('knows a large call again under a new key and in another order, and tells it from one that differs', async ({
    expect,
  }) => {
    const own = await overHttp('2025')
    const [agent, args] = [await own.connect(), held()]
    const rows = Object.fromEntries(Array.from({ length: 40_000 }, (_, at) => [`row${at}`, at]))
    const giveUp = agent.begin('send', { idempotency_key: 'first', ...args, ...rows })
    await own.reached('effect', args.id)
    await giveUp(TIMED_OUT)
    own.release(args.id)
    const again = { ...rows, idempotency_key: 'second', ...args }
    const statuses: string[] = []
    for (const sent of [again, again, { ...again, row7: 8 }]) statuses.push(statusOf(await agent.call('send', sent)))
    expect([statuses, own.effects(args.id)]).toEqual([['replayed', 'replayed', 'body_mismatch'], 1])
    await agent.close()
  })

  it.for(['/json', '/stateless'])('runs once after a timeout on %s', async (path, { expect }) => {
    const [agent, args] = [await world.connect(path, { 'x-api-key': randomUUID() }), held()]
    const giveUp = agent.begin('heed', args)
    await world.reached('start', args.id)
    await giveUp(TIMED_OUT)
    world.release(args.id)
    expect([statusOf(await agent.call('heed', args)), world.effects(args.id)]).toEqual(['replayed', 1])
    await agent.close()
  })

  it('keeps a key across sessions, and not the 404 of a stale one', async ({ expect }) => {
    const [headers, args] = [{ 'idempotency-key': randomUUID() }, quick()]
    const call = { jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name: 'send', arguments: args } }
    const stale = await post(call, { ...headers, 'mcp-session-id': 'gone' })
    expect([stale.status, await stale.text()]).toEqual([404, 'No such session'])
    const statuses = []
    for (const more of [{}, {}, { authorization: 'Bearer another' }]) {
      const agent = await world.connect('/mcp', { ...headers, ...more })
      statuses.push(statusOf(await agent.call('send', args)))
      await agent.close()
    }
    expect([statuses, world.effects(args.id)]).toEqual([['executed', 'replayed', 'wrong_tenant'], 1])
  })

  it("keeps callers' calls, short keys and doubts apart", async ({ expect }) => {
    const [ann, bob] = await Promise.all(['ann', 'bob'].map((name) => world.connect('/mcp', { authorization: name })))
    const [keyed, args] = [quick({ idempotency_key: '1' }), held()]
    expect([await ann.call('send', keyed), await bob.call('send', keyed)].map(statusOf)).toEqual([
      'executed',
      'executed',
    ])
    const stop = ann.begin('heed', args)
    await world.reached('start', args.id)
    await stop()
    await world.reached('stopped', args.id)
    world.release(args.id)
    const verdict = { operation: (await ann.call('heed', args))._meta['onceward/operation'], outcome: 'ran' }
    expect(statusOf(await bob.call('heed', args))).toBe('executed')
    expect(textOf(await bob.call('onceward_resolve', verdict))).toMatch(/No call of yours/)
    expect((await ann.call('onceward_resolve', verdict)).isError).toBe(false)
    expect([textOf(await ann.call('heed', args)), world.count('start', args.id)]).toEqual([
      expect.stringContaining('has already run'),
      2,
    ])
    await Promise.all([ann.close(), bob.close()])
  })

  it('follows a result onto a resumed stream', async ({ expect }) => {
    const [agent, args] = [await world.connect('/resumable'), held()]
    const result = agent.call('poll', args, { onprogress: ({ progress }) => progress > 10 && world.release(args.id) })
    expect(statusOf(await result)).toBe('executed')
    expect([statusOf(await agent.call('poll', args)), world.effects(args.id)]).toEqual(['executed', 2])
    await agent.close()
  })

  it('puts the calls of a session that is ended in doubt', async ({ expect }) => {
    const [first, second, args] = [await world.connect('/json'), await world.connect('/json'), held()]
    first.begin('heed', args)
    await world.reached('start', args.id)
    await first.transport.terminateSession()
    expect([statusOf(await second.call('heed', args)), world.count('start', args.id)]).toEqual(['outcome_unknown', 1])
    await Promise.all([first.close(), second.close()])
  })

  it('hears a cancel that reaches another instance', async ({ expect }) => {
    const other = await world.gateway().again({ port: undefined })
    const [agent, args] = [await world.connect(), held()]
    const headers = { 'mcp-session-id': agent.transport.sessionId }
    const call = (id: string) => ({
      jsonrpc: '2.0',
      id,
      method: 'tools/call',
      params: { name: 'heed', arguments: args },
    })
    const first = await post(call('first'), headers)
    await sleep(1500)
    const params = { requestId: 'first', reason: 'Request timed out' }
    const cancel = await post(
      { jsonrpc: '2.0', method: 'notifications/cancelled', params },
      headers,
      `${other.url}/mcp`,
    )
    const retry = post(call('second'), headers, `${other.url}/mcp`)
    await sleep(1000)
    world.release(args.id)
    expect(await (await retry).json()).toMatchObject({
      id: 'second',
      result: { _meta: { 'onceward/status': 'replayed' } },
    })
    expect([cancel.status, world.effects(args.id), world.count('stopped', args.id)]).toEqual([202, 1, 0])
    await Promise.all([first.text(), agent.close()])
  })

  it('asks the reconciler, and counts calls by tool', async ({ expect }) => {
    const [agent, args] = [await world2026.connect('/mcp', { 'x-request-id': 'known' }), held()]
    const stop = agent.begin('heed', args)
    await world2026.reached('start', args.id)
    await stop()
    await world2026.reached('stopped', args.id)
    const result = await agent.call('heed', args)
    expect([textOf(result), statusOf(result), result.isError]).toEqual(['It was sent.', 'replayed', false])
    expect(asked).toContainEqual(expect.objectContaining({ route: 'mcp:heed', path: '/mcp', labels: { tool: 'heed' } }))
    const metrics = await (await fetch(`${world2026.gateway().adminUrl}/metrics`)).text()
    expect(metrics).toMatch(/^idempo_replay_total\{.*route="mcp:heed".*\} 1$/m)
    await agent.close()
  })

  it('leaves what is malformed to the server, and refuses what is too large', async ({ expect }) => {
    for (const body of ['{"jsonrpc":', '[]', '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":7}', 'null']) {
      const [through, direct] = [await post(body), await post(body, {}, `${world.server.url}/mcp`)]
      expect([through.status, await through.text()]).toEqual([direct.status, await direct.text()])
    }
    const large = await post({ jsonrpc: '2.0', id: 1, method: 'ping', params: { text: 'x'.repeat(70_000) } })
    expect([large.status, (await large.json()).error.code]).toEqual([413, -32600])
  })

  it('tells the model that a call is in doubt when the server dies, and runs one that never reached it', async ({
    expect,
  }) => {
    const own = await overHttp('2026')
    const [agent, args] = [await own.connect(), held()]
    const result = agent.call('send', args)
    await own.reached('effect', args.id)
    await own.server.stop('SIGKILL')
    expect(await result).toMatchObject({ isError: true, _meta: { 'onceward/code': 'outcome_unknown' } })
    const unsent = quick()
    const statuses = [
      await agent.call('send', args),
      await agent.call('send', unsent),
      await agent.call('send', unsent),
    ]
    expect(statuses.map(statusOf)).toEqual(['outcome_unknown', 'upstream_unreachable', 'upstream_unreachable'])
    await agent.close()
    expect((await own.gateway().stop()).code).toBe(0)
  })
})
