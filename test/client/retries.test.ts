import Anthropic from '@anthropic-ai/sdk'
import fc from 'fast-check'
import OpenAI from 'openai'
import { afterAll, beforeAll, beforeEach, expect, it } from 'vitest'
import { createFetch, NoAnswerError, newKey, withKey } from '../../src/client/index.js'
import { Schedule } from '../../src/client/retry.js'
import { answerOnce, gate } from '../support/upstream.js'
import { startLossyPath } from './link.js'

const UUID_V4 = /^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$/
const POST = { method: 'POST', body: '{}' }
const send = createFetch({ baseDelayMs: 2 })
let lossy: Awaited<ReturnType<typeof startLossyPath>>
beforeAll(async () => {
  lossy = await startLossyPath()
})
beforeEach(() => {
  lossy.control.fate = () => 'deliver'
})
afterAll(() => lossy.stop())

it('causes 500 effects with 500 calls through a link that loses half the answers', async () => {
  const { upstream, url, control } = lossy
  const fates = fc.sample(fc.noBias(fc.constantFrom('deliver', 'deliver', 'drop', 'cut')), { seed: 6, numRuns: 3000 })
  let answers = 0
  control.fate = () => fates[answers++] as never
  const [path, ids] = [upstream.path(), new Set()]
  const call = (headers = {}) =>
    send(url + path, { ...POST, headers }).then(
      (response) => response.json(),
      (error) => call({ 'idempotency-key': error.idempotencyKey }),
    )
  const caller = async () => {
    for (let count = 0; count < 25; count++) ids.add((await call()).id)
  }
  await Promise.all(Array.from({ length: 20 }, caller))
  expect([upstream.effects(path), ids.size]).toEqual([500, 500])
  expect(answers).toBeGreaterThan(900)
})

it('gives up after 5 attempts under one UUIDv4, and tells the key', async () => {
  const path = lossy.upstream.path((response) => response.destroy())
  const error = await send(lossy.upstream.url + path, POST).catch((each) => each)
  expect([error instanceof NoAnswerError, error.idempotencyKey]).toEqual([true, expect.stringMatching(UUID_V4)])
  expect(lossy.upstream.callsTo(path).map(({ headers }) => headers['idempotency-key'])).toEqual(
    Array(5).fill(error.idempotencyKey),
  )
})

it.each([
  [503, {}, 5],
  [429, { 'retry-after': '0' }, 5],
  [409, { 'retry-after': '0' }, 5],
  [409, {}, 1],
  [400, {}, 1],
  [401, {}, 1],
  [501, {}, 1],
  [502, { 'x-should-retry': 'false' }, 1],
  [408, { 'idempotent-replayed': 'true' }, 1],
  [500, { 'onceward-status': 'unprotected' }, 1],
  [503, { 'retry-after': '86400' }, 1],
])('answers a %i with %j after %i attempts', async (status, headers, attempts) => {
  const path = lossy.upstream.path((response) => response.writeHead(status, headers).end('why'))
  const response = await send(lossy.upstream.url + path, POST)
  expect([response.status, await response.text(), lossy.upstream.effects(path)]).toEqual([status, 'why', attempts])
})

it('waits with jitter, for 32 s at most unless Retry-After is longer', () => {
  const property = fc.property(
    fc.nat(1e5),
    fc.integer({ min: 1, max: 4 }),
    fc.nat(100),
    (baseDelayMs, attempt, seconds) => {
      const delayMs = new Schedule({ baseDelayMs }).delayMs(attempt, new Headers({ 'retry-after': `${seconds}` }))
      return delayMs >= seconds * 1000 && delayMs <= Math.max(32_000, seconds * 1000)
    },
  )
  fc.assert(property, { seed: 6 })
  expect(new Set([1, 2, 3].map(() => new Schedule({}).delayMs(1, undefined))).size).toBe(3)
  const date = new Headers({ 'retry-after': new Date(Date.now() + 100_000).toUTCString() })
  expect(new Schedule({}).delayMs(1, date)).toBeGreaterThan(60_000)
  expect(() => createFetch({ maxAttempts: 6 })).toThrow('from 1 to 5')
})

it('refuses a key under 22 characters before it sends anything', async () => {
  const path = lossy.upstream.path()
  const headers = { 'Idempotency-Key': newKey().slice(0, 21) }
  await expect(send(lossy.upstream.url + path, { ...POST, headers })).rejects.toMatchObject({ code: 'key_invalid' })
  expect(lossy.upstream.effects(path)).toBe(0)
})

it('changes the key only when told to retry as new', async () => {
  const path = lossy.upstream.path((response) => answerOnce(response, 500))
  const init = { ...POST, headers: { 'idempotency-key': newKey() } }
  const [first, again] = [await send(lossy.url + path, init), await send(lossy.url + path, init)]
  expect([again.idempotencyKey, lossy.upstream.effects(path)]).toEqual([first.idempotencyKey, 1])
  expect((await send.retryAsNew(lossy.url + path, init)).idempotencyKey).not.toBe(first.idempotencyKey)
  expect(lossy.upstream.effects(path)).toBe(2)
})

it.each([
  ['a stream', (url) => [url, { method: 'POST', body: new Blob(['hello']).stream(), duplex: 'half' }]],
  ['a Request', (url) => [new Request(url, { method: 'POST', body: 'hello' })]],
  ['an empty Request', (url) => [new Request(url, { method: 'POST', body: '' })]],
  ['a form', (url) => [url, { method: 'POST', body: ((form) => form.set('a', 'hello') ?? form)(new FormData()) }]],
])('sends the same bytes of %s on each attempt', async (name, make) => {
  const path = lossy.upstream.path((response, { run }) => answerOnce(response, run === 1 ? 503 : 200))
  await send(...(make(lossy.upstream.url + path) as [string]))
  const [one, two] = lossy.upstream.callsTo(path)
  expect([two.body, two.headers, one.body.includes('hello')]).toEqual([one.body, one.headers, !name.includes('empty')])
})

it('retries an attempt that times out, and stops when the caller aborts', async () => {
  const { upstream } = lossy
  const slow = upstream.path((response, { run }) => run > 1 && answerOnce(response))
  expect((await createFetch({ baseDelayMs: 1, attemptTimeoutMs: 500 })(upstream.url + slow, POST)).status).toBe(200)
  const [busy, abort] = [
    upstream.path((response) => response.writeHead(503, { 'retry-after': '600' }).end()),
    new AbortController(),
  ]
  const call = send(upstream.url + busy, { ...POST, signal: abort.signal })
  await upstream.reached(busy)
  abort.abort('enough')
  await expect(call).rejects.toBe('enough')
})

it('hands over a live stream at once, and gives a GET no key', async () => {
  const end = gate()
  const path = lossy.upstream.path((response) => {
    response.writeHead(200, { 'content-type': 'text/event-stream' }).write('one')
    return end.opened.then(() => response.end('two'))
  })
  const response = await send(lossy.upstream.url + path)
  end.open()
  expect([await response.text(), lossy.upstream.callsTo(path)[0].headers['idempotency-key']]).toEqual([
    'onetwo',
    undefined,
  ])
})

it.each([
  ['/chat/completions', (options) => new OpenAI(options).chat.completions],
  ['/v1/messages', (options) => new Anthropic(options).messages],
])('gives each SDK call to %s one key', async (endpoint, resourceOf) => {
  const [base, fates] = [lossy.upstream.path(), ['drop']]
  lossy.control.fate = () => (fates.pop() ?? 'deliver') as never
  const resource = resourceOf({ baseURL: lossy.url + base, apiKey: 'test' })
  for (const _ of [1, 2]) await resource.create({ model: 'm', max_tokens: 1, messages: [] }, withKey())
  const keys = lossy.upstream.callsTo(base + endpoint).map(({ headers }) => headers['idempotency-key'])
  expect([keys, new Set(keys).size]).toEqual([Array(2).fill(expect.stringMatching(UUID_V4)), 2])
})
