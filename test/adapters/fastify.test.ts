import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { connect } from 'node:http2'
import { Readable } from 'node:stream'
import { buffer } from 'node:stream/consumers'
import { gunzipSync } from 'node:zlib'
import fastifyCompress from '@fastify/compress'
import fastifyCors from '@fastify/cors'
import Fastify from 'fastify'
import { describe, expect, it, onTestFinished } from 'vitest'
import { onceward as forFastify } from '../../src/adapters/fastify.js'
import { newKey, open, send } from '../support/client.js'
import { gate } from '../support/upstream.js'
import { base, DOWNLOAD, download, PROSE, underOneKey } from './servers.js'

describe('Fastify', () => {
  async function start(handler, { options = {}, server = {}, route = {}, plugins = [] } = {}) {
    const app = Fastify({ forceCloseConnections: true, ...server })
    const seen = []
    const left = gate()
    for (const [plugin, settings] of plugins) await app.register(plugin, settings)
    await app.register(forFastify, { ...base(), ...options })
    app.post('/', route, (request, reply) => seen.push(request.body) && handler(request, reply))
    app.server.on('connection', (socket) => socket.on('close', left.open))
    onTestFinished(() => app.close())
    return { app, seen, left: left.opened, url: await app.listen({ host: '127.0.0.1', port: 0 }) }
  }
  const unique = async () => ({ id: randomUUID() })

  it('works with its own parser, CORS and compression', async () => {
    const plugins = [[fastifyCors, { origin: true }], [fastifyCompress]]
    const { url, seen } = await start(async (_, reply) => void reply.send(PROSE), { plugins })
    const [one, two] = await underOneKey(
      url,
      { headers: { origin: 'https://a.test', 'accept-encoding': 'zstd, gzip' } },
      { headers: { origin: 'https://b.test' } },
    )
    expect([one, two].map(({ headers }) => headers['access-control-allow-origin'])).toEqual([
      'https://a.test',
      'https://b.test',
    ])
    expect([JSON.parse(gunzipSync(one.body)), two.json(), seen]).toEqual([PROSE, PROSE, [{ amount: 100 }]])
  })

  it.each([
    ['throws', () => Promise.reject(new Error('broke')), 500],
    ['never answers', () => new Promise(() => {}), 502],
  ])('does not run again a handler that %s', async (_, handler, status) => {
    const { url, seen } = await start(handler, { options: { timeout: '500ms' } })
    expect([...(await underOneKey(url, {}, {})).map((answer) => answer.status), seen.length]).toEqual([
      status,
      status,
      1,
    ])
  })

  it('keeps a stream whose client has hung up', async () => {
    const front = await start(async () => Readable.from(download(front.left)))
    const key = newKey()
    const first = open(front.url, '/', { key })
    await first.response
    first.hangUp()
    expect([(await send(front.url, '/', { key })).body.equals(DOWNLOAD), front.seen.length]).toEqual([true, 1])
  })

  it("takes the principal from a route's own onRequest hook", async () => {
    const route = {
      onRequest: async (request) => {
        request.user = request.headers.authorization.split(':')[0]
      },
    }
    const { url } = await start(unique, { route, options: { principal: (request) => request.user } })
    const answers = await underOneKey(
      url,
      ...['ada:1', 'ada:2', 'eve:1'].map((authorization) => ({ headers: { authorization } })),
    )
    expect(answers.map(({ status }) => status)).toEqual([200, 200, 403])
  })

  it('works under inject', async () => {
    const { app, seen } = await start(unique)
    const request = { method: 'POST', url: '/', headers: { 'idempotency-key': newKey() }, payload: { a: 1 } } as const
    const [one, two] = [await app.inject(request), await app.inject(request)]
    expect([one.json().id.length, two.body, seen]).toEqual([36, one.body, [{ a: 1 }]])
  })

  it('works over HTTP/2', async () => {
    const { url, seen } = await start(unique, { server: { http2: true } })
    const client = connect(url)
    const headers = { ':method': 'POST', 'content-type': 'application/json', 'idempotency-key': newKey() }
    const post = async () => `${await buffer(client.request(headers).end('{"a":1}'))}`
    const [one, two] = [await post(), await post()]
    await once(client.close() ?? client, 'close')
    expect([JSON.parse(one).id.length, two, seen]).toEqual([36, one, [{ a: 1 }]])
  })
})
