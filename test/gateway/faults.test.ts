import { randomBytes } from 'node:crypto'
import { afterAll, beforeAll, describe, expect, it } from 'vitest'
import { gather, newKey, open, send } from '../support/client.js'
import { startGateway } from '../support/gateway.js'
import { freePort, until } from '../support/processes.js'
import { SHARED_STORES, storedBytes } from '../support/stores.js'
import { answerOnce, gate, startUpstream } from '../support/upstream.js'

const LEASE_MS = 1500
const routes = [
  { id: 'safe', match: 'POST /safe/*', on_in_doubt: 'retry' },
  { id: 'versioned', match: 'POST /versioned/*', schema_version: 1 },
]
const config = { store: { lease: `${LEASE_MS}ms` }, gateway: { max_answer: '2MiB' }, routes }

for (const kind of SHARED_STORES) {
  describe.skipIf(kind.missing).concurrent(`faults on ${kind.name}`, () => {
    let upstream: Awaited<ReturnType<typeof startUpstream>>
    let store: Awaited<ReturnType<typeof kind.start>>
    let fleet: Awaited<ReturnType<typeof startGateway>>[]
    const another = (changes = {}) => startGateway({ upstream: upstream.url, store: store.url, config, ...changes })
    beforeAll(async () => {
      ;[upstream, store] = await Promise.all([startUpstream(), kind.start()])
      fleet = await Promise.all([another(), another(), another()])
    })
    afterAll(() => upstream.stop())

    /** A path whose first call lasts until the test says so. */
    const held = (prefix?: string) => {
      const { open: finish, opened } = gate()
      const path = upstream.path(async (response, { run }) => {
        if (run === 1) await opened
        answerOnce(response, Number(response.req.headers['x-status'] ?? 200))
      }, prefix)
      return { path, finish, key: newKey() }
    }

    const killedMidCall = async () => {
      const owner = await another()
      const { path, key } = held()
      open(owner.url, path, { key })
      await upstream.reached(path)
      await owner.stop('SIGKILL')
      return { path, key }
    }

    it('runs 20 copies over 3 processes once, through work that lasts three leases', async () => {
      const { path, finish, key } = held()
      const answers = Promise.all(Array.from({ length: 20 }, (_, index) => send(fleet[index % 3].url, path, { key })))
      await upstream.reached(path)
      setTimeout(finish, 3 * LEASE_MS)
      expect((await answers).map(({ status }) => status)).toEqual(Array(20).fill(200))
      expect([new Set((await answers).map(({ text }) => text)).size, upstream.effects(path)]).toEqual([1, 1])
    })

    it('reports a killed owner, lists it, and replays what the operator says it answered', async () => {
      const { path, key } = await killedMidCall()
      const [{ url, cli }] = fleet
      const hash = upstream.callsTo(path)[0].headers['x-onceward-operation']
      await until('the operation to be listed', async () =>
        (await cli('keys', 'list', '--state', 'in-doubt')).stdout.includes(hash),
      )
      const retry = await send(url, path, { key })
      expect([retry.status, retry.code, retry.json().operation]).toEqual([502, 'outcome_unknown', hash])
      expect(
        (await cli('keys', 'resolve', key, '--outcome', 'ran', '--status', '201', '--body', '{"id":7}')).code,
      ).toBe(0)
      const settled = await send(url, path, { key })
      expect([settled.status, settled.text, upstream.effects(path)]).toEqual([201, '{"id":7}', 1])
    })

    it('runs again once the operator says that it did not run', async () => {
      const { path, key } = await killedMidCall()
      const [{ url, cli }] = fleet
      const retry = await send(url, path, { key })
      expect([retry.code, upstream.effects(path)]).toEqual(['outcome_unknown', 1])
      await cli('keys', 'resolve', retry.json().operation, '--outcome', 'not-run')
      expect((await send(url, path, { key })).headers['onceward-status']).toBe('executed')
      const [first, second] = upstream.callsTo(path).map(({ headers }) => headers['x-onceward-operation'])
      expect(second).toBe(first)
    })

    it('stores the answer of an owner that was paused past its lease', async () => {
      const [owner, { path, finish, key }] = [await another(), held()]
      const first = send(owner.url, path, { key })
      await upstream.reached(path)
      owner.child.kill('SIGSTOP')
      expect((await send(fleet[0].url, path, { key })).code).toBe('outcome_unknown')
      finish()
      owner.child.kill('SIGCONT')
      const { text } = await first
      expect([(await send(fleet[0].url, path, { key })).text, upstream.effects(path)]).toEqual([text, 1])
      await owner.stop()
    })

    it.each([
      ['finish', 200],
      ['release', 401],
    ])('does not let a superseded owner %s', async (_, status) => {
      const [owner, { path, finish, key }] = [await another(), held('/safe')]
      const first = send(owner.url, path, { key, headers: { 'x-status': status } })
      await upstream.reached(path)
      owner.child.kill('SIGSTOP')
      const successor = await send(fleet[0].url, path, { key })
      finish()
      owner.child.kill('SIGCONT')
      if (status === 200) expect((await first).text).toBe(successor.text)
      await first
      expect([(await send(fleet[1].url, path, { key })).text, upstream.effects(path)]).toEqual([successor.text, 2])
      await owner.stop()
    })

    it('frees the key when the upstream refuses the connection', async () => {
      const [port, key] = [await freePort(), newKey()]
      const gateway = await another({ upstream: `http://127.0.0.1:${port}` })
      const refused = await send(gateway.url, '/orders', { key })
      expect([refused.status, refused.code, refused.headers['x-should-retry']]).toEqual([
        502,
        'upstream_unreachable',
        undefined,
      ])
      const late = await startUpstream({ port })
      expect([(await send(gateway.url, '/orders', { key })).status, late.effects('/orders')]).toEqual([200, 1])
      await Promise.all([gateway.stop(), late.stop()])
    })

    it.each([
      ['resets', (response) => response.socket.resetAndDestroy()],
      [
        'stops halfway',
        (response) => response.writeHead(200, { 'content-length': 10 }).write('half', () => response.socket.end()),
      ],
      ['times out', () => {}],
    ])('does not run again after the upstream %s', async (name, behaviour) => {
      const gateway =
        name === 'times out' ? await another({ config: { gateway: { upstream_timeout: '1s' } } }) : fleet[1]
      const [path, key] = [upstream.path(behaviour), newKey()]
      const answers = [await send(gateway.url, path, { key }), await send(fleet[0].url, path, { key })]
      expect([...answers.map(({ code }) => code), upstream.effects(path)]).toEqual([
        'outcome_unknown',
        'outcome_unknown',
        1,
      ])
    })

    it('aborts a joined stream when its owner is killed', async () => {
      const [owner, key] = [await another(), newKey()]
      const path = upstream.path((response) =>
        response.writeHead(200, { 'content-type': 'text/event-stream' }).write('data: 1\n\n'),
      )
      await open(owner.url, path, { key }).response
      const joined = gather(await open(fleet[0].url, path, { key }).response)
      await owner.stop('SIGKILL')
      expect([await joined.ended, (await send(fleet[0].url, path, { key })).code]).toEqual([
        'aborted',
        'outcome_unknown',
      ])
    })

    it('gives an answer past the size limit to its first caller, and never runs it again', async () => {
      const bytes = randomBytes(5 * 1024 * 1024)
      const [path, key] = [upstream.path((response) => response.end(bytes)), newKey()]
      expect((await send(fleet[0].url, path, { key })).body.equals(bytes)).toBe(true)
      const retry = await send(fleet[1].url, path, { key })
      expect([retry.status, retry.code, upstream.effects(path)]).toEqual([410, 'body_unavailable', 1])
    })

    it('refuses a retry on a process with another schema version', async () => {
      const newer = await another({ config: { routes: [{ ...routes[1], schema_version: 2 }] } })
      const [path, key] = [upstream.path(undefined, '/versioned'), newKey()]
      await send(fleet[0].url, path, { key })
      const retry = await send(newer.url, path, { key })
      expect([retry.status, retry.code, upstream.effects(path)]).toEqual([409, 'schema_version_changed', 1])
      await newer.stop()
    })

    it('keeps no cookie, credential or raw key in the store, even when the upstream echoes them', async () => {
      const [key, token, cookie, marker] = [newKey(), newKey(), newKey(), newKey()]
      const headers = {
        'set-cookie': `id=${cookie}`,
        'idempotency-key': key,
        location: `/orders/${key}`,
        'x-auth-token': token,
      }
      const path = upstream.path((response) => response.writeHead(200, headers).end(marker))
      const request = { key, headers: { authorization: `Bearer ${token}` } }
      await send(fleet[0].url, path, request)
      expect((await send(fleet[1].url, path, request)).headers.location).toBe(headers.location)
      const everything = (await storedBytes(store.url)) + fleet.map(({ output }) => output()).join()
      expect([marker, key, token, cookie].map((text) => everything.includes(text))).toEqual([true, false, false, false])
    })

    it('drains on SIGTERM, and stores a call whose client has gone', async () => {
      const [owner, gone, waiting] = [await another(), held(), held()]
      const first = open(owner.url, gone.path, gone)
      const second = send(owner.url, waiting.path, waiting)
      await Promise.all([upstream.reached(gone.path), upstream.reached(waiting.path)])
      first.hangUp()
      const stopped = owner.stop()
      await until(
        'not ready',
        async () => (await send(owner.url, '/_onceward/readyz', { method: 'GET' })).status === 503,
      )
      const fresh = upstream.path()
      const refused = await send(owner.url, fresh, { key: newKey() })
      expect([refused.code, refused.headers['retry-after'], upstream.effects(fresh)]).toEqual(['draining', '1', 0])
      waiting.finish()
      expect((await second).status).toBe(200)
      setTimeout(gone.finish, 300)
      expect((await stopped).code).toBe(0)
      expect([(await send(fleet[0].url, gone.path, gone)).status, upstream.effects(gone.path)]).toEqual([200, 1])
    })
  })
}
