import { afterAll, expect, test } from 'vitest'
import { newKey, send } from '../support/client.js'
import { startGateway } from '../support/gateway.js'
import { freePort, until } from '../support/processes.js'
import { startUpstream } from '../support/upstream.js'

const [upstream, auth] = [await startUpstream(), await startUpstream()]
afterAll(() => Promise.all([upstream.stop(), auth.stop()]))

const tokens = new Map<string, (response) => unknown>()
auth.on('/check', (response, { headers }) => {
  const answer = tokens.get(headers.authorization)
  if (answer) answer(response)
  else response.writeHead(401, { 'www-authenticate': 'Bearer', 'content-type': 'text/plain' }).end('Sign in again')
})

function tokenThat(answer: (response) => unknown) {
  const token = `Bearer ${newKey()}`
  tokens.set(token, answer)
  return token
}
const issue = (tenant: string, principal?: string) =>
  tokenThat((response) =>
    response.writeHead(204, { 'x-tenant-id': tenant, ...(principal && { 'x-principal-id': principal }) }).end(),
  )

const start = (tenants: object) => {
  const routes = [{ id: 'open', match: 'POST /*', on_store_down: 'open' }]
  return startGateway({ upstream: upstream.url, config: { tenants, routes } })
}
const [gateway, impatient] = await Promise.all([
  start({ forward_auth: `${auth.url}/check`, forward_auth_timeout: '30s' }),
  start({ forward_auth: `${auth.url}/check`, forward_auth_timeout: '200ms' }),
])

function operation(via = gateway) {
  const [path, key] = [upstream.path(), newKey()]
  const using = (authorization: string, more = {}) =>
    send(via.url, `${path}?a=1`, { key, headers: { authorization, ...more } })
  return { path, key, using, effects: () => upstream.effects(path) }
}

test('a rotated token gets the replay, and a revoked one gets the refusal as the service wrote it', async () => {
  const { using, effects } = operation()
  const old = issue('acme', 'ann')
  const first = await using(old)
  tokens.delete(old)
  expect(await using(issue('acme', 'ann'))).toMatchObject({ status: 200, text: first.text })
  const headers = { 'www-authenticate': 'Bearer', 'content-type': 'text/plain' }
  expect(await using(old)).toMatchObject({ status: 401, text: 'Sign in again', headers })
  expect(effects()).toBe(1)
})

test("another principal is refused, and another tenant's key is its own", async () => {
  const { using, effects } = operation()
  const first = await using(issue('acme', 'ann'))
  expect((await using(issue('acme', 'bob'), { 'x-principal-id': 'ann' })).code).toBe('wrong_tenant')
  expect((await using(issue('other', 'ann'), { 'x-tenant-id': 'acme' })).text).not.toBe(first.text)
  expect(effects()).toBe(2)
})

test('a service that names no principal leaves the operation bound to its credentials', async () => {
  const { using } = operation()
  const token = issue('acme')
  const first = await using(token)
  expect((await using(token)).text).toBe(first.text)
  expect((await using(issue('acme'))).code).toBe('wrong_tenant')
})

test('the service is told the request, but not the key, the body or what the client says of itself', async () => {
  const { using, path, key } = operation()
  const token = issue('acme', 'ann')
  const claims = ['x-tenant-id', 'x-principal-id', 'x-forwarded-for', 'x-forwarded-uri', 'x-forwarded-user']
  await using(token, { ...Object.fromEntries(claims.map((name) => [name, 'claimed'])), connection: 'x-forwarded-uri' })
  const { method, headers, body } = auth.calls.find((call) => call.headers.authorization === token)
  expect([method, body.length]).toEqual(['GET', 0])
  const told = { 'x-forwarded-method': 'POST', 'x-forwarded-uri': `${path}?a=1`, 'x-forwarded-for': '127.0.0.1' }
  expect(headers).toMatchObject(told)
  expect(JSON.stringify(headers)).not.toMatch(new RegExp(`claimed|${key}`))
})

test.for([
  ['answers 500', (response) => response.writeHead(500).end('a stack trace')],
  ['hangs up', (response) => response.destroy()],
  ['says nothing', () => {}],
  ['never ends its answer', (response) => response.writeHead(200, { 'x-principal-id': 'ann' }).write('.')],
  ['sends a huge refusal', (response) => response.writeHead(403).end('x'.repeat(100_000))],
])('when the service %s, nothing runs, even on a route that fails open', async ([, answer]) => {
  const { using, effects } = operation(impatient)
  expect(await using(tokenThat(answer))).toMatchObject({
    status: 503,
    code: 'auth_unavailable',
    headers: { 'retry-after': '1' },
  })
  expect(effects()).toBe(0)
})

test('a service that is down is logged, without the token', async () => {
  const alone = await start({ forward_auth: `http://127.0.0.1:${await freePort()}/check` })
  expect((await operation(alone).using('Bearer sesame')).code).toBe('auth_unavailable')
  await until('the log line', () => alone.output().includes('forward-auth: connect ECONNREFUSED'))
  expect(alone.output()).not.toContain('sesame')
})

test('a tenant header that no proxy is trusted to send is pointed out at the start', async () => {
  const untrusting = await start({ header: 'x-tenant-id' })
  await until('the warning', () => untrusting.output().includes('gateway.trusted_proxies names no proxy'))
})
