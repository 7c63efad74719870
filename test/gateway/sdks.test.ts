import Anthropic from '@anthropic-ai/sdk'
import OpenAI from 'openai'
import Stripe from 'stripe'
import { afterAll, beforeAll, describe, expect, it } from 'vitest'
import { PROBLEMS, refuse } from '../../src/errors.js'
import { problemOf } from '../../src/http/problem.js'
import { newKey, open, send } from '../support/client.js'
import { startGateway } from '../support/gateway.js'
import { until } from '../support/processes.js'
import { SHARED_STORES, storedBytes } from '../support/stores.js'
import { answerOnce, gate, startUpstream } from '../support/upstream.js'

const stripeAt = (url: string, settings = {}) =>
  new Stripe('sk_test_onceward', {
    host: '127.0.0.1',
    port: new URL(url).port,
    protocol: 'http',
    telemetry: false,
    ...settings,
  })
const attempt = (count: number, headers = {}) => ({ headers: { 'x-stainless-retry-count': count, ...headers } })
const events = (...items: object[]) =>
  items.map((item) => `${item.type ? `event: ${item.type}\n` : ''}data: ${JSON.stringify(item)}\n\n`).join('')
const messages = [{ role: 'user', content: 'Book the flight.' }]

for (const kind of SHARED_STORES) {
  describe.skipIf(kind.missing).concurrent(`real SDKs on ${kind.name}`, () => {
    let upstream: Awaited<ReturnType<typeof startUpstream>>
    let store: Awaited<ReturnType<typeof kind.start>>
    let a: string
    let b: string
    const another = (config = {}) =>
      startGateway({ upstream: upstream.url, store: store.url, config: { store: { lease: '1500ms' }, ...config } })
    beforeAll(async () => {
      ;[upstream, store] = await Promise.all([startUpstream(), kind.start()])
      ;[a, b] = (await Promise.all([another(), another()])).map(({ url }) => url)
    })
    afterAll(() => upstream.stop())

    /** A model that answers only when the SDK has timed out once. Each attempt goes to another instance. */
    const slowModel = (suffix: string, answer: (run: number) => string) => {
      const [base, retried] = [upstream.path(), gate()]
      upstream.on(base + suffix, async (response, { run }) => {
        await retried.opened
        const body = answer(run)
        response.setHeader('content-type', body.startsWith('{') ? 'application/json' : 'text/event-stream').end(body)
      })
      const alternate = async (url, init) => {
        const count = Number(new Headers(init.headers).get('x-stainless-retry-count'))
        if (count > 0) setTimeout(retried.open, 100)
        return fetch(String(url).replace(a, count % 2 ? b : a), init)
      }
      const options = { baseURL: a + base, apiKey: 'secret', timeout: 2000, maxRetries: 4, fetch: alternate }
      return { options, runs: () => upstream.effects(base + suffix) }
    }

    it('gives openai its answer from one run after a timeout, and runs a deliberate twin', async () => {
      const { options, runs } = slowModel('/chat/completions', (run) => JSON.stringify({ id: `run-${run}` }))
      const create = () => new OpenAI(options).chat.completions.create({ model: 'm', messages })
      expect([(await create()).id, runs()]).toEqual(['run-1', 1])
      expect([(await create()).id, runs()]).toEqual(['run-2', 2])
    })

    it('does the same for an openai stream', async () => {
      const { options, runs } = slowModel(
        '/chat/completions',
        (run) => `${events({ id: `run-${run}` })}data: [DONE]\n\n`,
      )
      const ids = []
      for await (const chunk of await new OpenAI(options).chat.completions.create({
        model: 'm',
        messages,
        stream: true,
      }))
        ids.push(chunk.id)
      expect([ids, runs()]).toEqual([['run-1'], 1])
    })

    it('does the same for Anthropic', async () => {
      const { options, runs } = slowModel('/v1/messages', (run) => JSON.stringify({ id: `run-${run}` }))
      const create = () => new Anthropic(options).messages.create({ model: 'm', max_tokens: 9, messages })
      expect([(await create()).id, (await create()).id, runs()]).toEqual(['run-1', 'run-2', 2])
    })

    it('does the same for an Anthropic stream', async () => {
      const { options, runs } = slowModel('/v1/messages', (run) =>
        events({ type: 'message_start', message: { id: `run-${run}` } }, { type: 'message_stop' }),
      )
      const seen = []
      for await (const event of await new Anthropic(options).messages.create({
        model: 'm',
        max_tokens: 9,
        messages,
        stream: true,
      }))
        seen.push(event)
      expect([seen[0].message.id, seen.length, runs()]).toEqual(['run-1', 2, 1])
    })

    it('makes openai throw on a stream that is cut', async () => {
      const [base, cut] = [upstream.path(), gate()]
      upstream.on(`${base}/chat/completions`, async (response) => {
        response.writeHead(200, { 'content-type': 'text/event-stream' }).write(events({ id: 'half' }))
        await cut.opened
        response.destroy()
      })
      const stream = await new OpenAI({ baseURL: a + base, apiKey: 'secret' }).chat.completions.create({
        model: 'm',
        messages,
        stream: true,
      })
      const drain = async () => {
        for await (const _ of stream) cut.open()
      }
      await expect(drain()).rejects.toThrow()
    })

    it('charges once when stripe-node times out and retries', async () => {
      const retried = gate()
      upstream.on('/v1/charges', (response) => retried.opened.then(() => answerOnce(response)))
      const stripe = stripeAt(a, { timeout: 2000, maxNetworkRetries: 4 })
      let requests = 0
      stripe.on('request', () => ++requests > 1 && setTimeout(retried.open, 100))
      const charge = await stripe.charges.create({ amount: 100, currency: 'eur' })
      expect([charge.lastResponse.headers['idempotent-replayed'], upstream.effects('/v1/charges')]).toEqual(['true', 1])
    })

    const abandoned = async (url = a, headers = {}) => {
      const finish = gate()
      const path = upstream.path((response, { run }) =>
        (run === 1 ? finish.opened : Promise.resolve()).then(() => answerOnce(response)),
      )
      const first = open(url, path, attempt(0, headers))
      await upstream.reached(path)
      return { path, finish: finish.open, first }
    }

    it('lets one abandoned call serve one chain of retries', async () => {
      const { path, finish, first } = await abandoned()
      first.hangUp()
      setTimeout(finish, 500)
      await until('the pause of an SDK', () => new Promise((resolve) => setTimeout(resolve, 200, true)))
      const answers = await Promise.all([a, b].map((url) => send(url, path, attempt(1))))
      expect([answers.map(({ headers }) => headers['onceward-status']).sort(), upstream.effects(path)]).toEqual([
        ['executed', 'replayed'],
        2,
      ])
    })

    it('never gives an abandoned call to a first attempt, another caller or another request', async () => {
      const { path, finish, first } = await abandoned(a, { authorization: 'ada' })
      first.hangUp()
      const others = [
        attempt(0, { authorization: 'ada' }),
        attempt(1, { authorization: 'eve' }),
        { ...attempt(1, { authorization: 'ada' }), body: '{}' },
      ]
      for (const request of others) expect((await send(b, path, request)).headers['onceward-status']).toBe('executed')
      finish()
      expect([
        (await send(b, path, attempt(1, { authorization: 'ada' }))).headers['onceward-status'],
        upstream.effects(path),
      ]).toEqual(['replayed', 4])
    })

    it('does not adopt a call whose client is still there, or has had its answer', async () => {
      const { path, finish, first } = await abandoned()
      for (const url of [a, b]) expect((await send(url, path, attempt(1))).headers['onceward-status']).toBe('executed')
      finish()
      ;(await first.response).resume()
      expect([(await send(b, path, attempt(2))).headers['onceward-status'], upstream.effects(path)]).toEqual([
        'executed',
        4,
      ])
    })

    it('does not run a retry again after its gateway was killed', async () => {
      const owner = await another()
      const { path } = await abandoned(owner.url)
      await owner.stop('SIGKILL')
      expect([(await send(b, path, attempt(1))).code, upstream.effects(path)]).toEqual(['outcome_unknown', 1])
    })

    it('keeps an answer only as long as a retry can come', async () => {
      const [brief, marker] = [await another({ gateway: { sdk_retries: { window: '1s' } } }), newKey()]
      await send(
        brief.url,
        upstream.path((response) => response.end(marker)),
        attempt(0),
      )
      expect(await storedBytes(store.url)).toContain(marker)
      await until('the answer to expire', async () => !(await storedBytes(store.url)).includes(marker), 10_000)
    })
  })
}

describe.concurrent('stripe-node', () => {
  it.each(Object.keys(PROBLEMS))('throws on %s, and retries only what can succeed', async (code) => {
    const server = await startUpstream()
    const { status, headers, body } = problemOf(refuse(code))
    server.on('/v1/charges', (response) => response.writeHead(status, headers).end(body))
    await expect(stripeAt(server.url, { maxNetworkRetries: 1 }).charges.create({ amount: 1 })).rejects.toMatchObject({
      code,
      statusCode: status,
    })
    expect(server.effects('/v1/charges')).toBe(PROBLEMS[code].retry && (status === 409 || status >= 500) ? 2 : 1)
    await server.stop()
  })
})
