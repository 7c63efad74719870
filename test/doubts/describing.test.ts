import { hash } from 'node:crypto'
import { describe, expect, it } from 'vitest'
import { parseSettings } from '../../src/base/settings.js'
import { pathShower } from '../../src/http/doubt/shown-path.js'
import { parseVerdict } from '../../src/http/doubt/verdict.js'
import { jsonAtEach } from '../../src/http/json/canonical.js'
import { routeList } from '../../src/presets/routes.js'

describe('the path that a record keeps', () => {
  it.each([
    '/v1/chat/completions',
    '/orders/ord_123/refund',
    '/orders/7f9c24e5-1b2a-4c3d-8e4f-5a6b7c8d9e0f/refund',
    '/charges/ch_3MmlLrLkdIwHu7ix0snN0B15/capture',
    '/jobs/01ARZ3NDEKTSV4RRFFQ69G5FAV',
    '/users/507f1f77bcf86cd799439011',
    '/posts/why-retries-need-keys-2024/publish',
    '/v1beta/models/gemini-2.5-flash:streamGenerateContent',
    '/acme.billing.v1.InvoiceService/CreateInvoice',
    '/invoices/INV-2024-000123456',
    '/tokens/revoke',
  ])('keeps %s', (path) => expect(pathShower('/*')(`${path}?token=abc`)).toBe(path))

  it.each([
    ['/*', '/bot123456:AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw/sendMessage', '/[hidden]/sendMessage'],
    ['/*', '/bot123456%3Ashort/sendMessage', '/[hidden]/sendMessage'],
    ['/*', '/accept/eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln', '/accept/[hidden]'],
    ['/*', '/services/T0001/B0001/k3Jd8sLq0ZpX7vBn2MwR5tYu', '/services/T0001/B0001/[hidden]'],
    ['/*', '/webhook/7f9c24e5-1b2a-4c3d-8e4f-5a6b7c8d9e0f', '/webhook/[hidden]'],
    ['/*', '/password-reset/7f9c24e5-1b2a-4c3d-8e4f-5a6b7c8d9e0f', '/password-reset/[hidden]'],
    ['/*', '/files/exp=1700000000~hmac=ab12/report', '/files/[hidden]/report'],
    ['/*', `/up/${'0a1b'.repeat(10)}`, '/up/[hidden]'],
    ['/*', '/pay/sk_live_4eC39HqLyjWDarjt', '/pay/[hidden]'],
    ['/*', '/cart;jsessionid=AB12/checkout', '/cart/checkout'],
    ['/share/:token/accept', '/share/plain/accept', '/share/[hidden]/accept'],
    ['/docs/:id', '/docs/k3Jd8sLq0ZpX7vBn2MwR', '/docs/k3Jd8sLq0ZpX7vBn2MwR'],
  ])('on %s shows %s as %s', (pattern, path, shown) => expect(pathShower(pattern)(path)).toBe(shown))

  it('hides random tokens', () => {
    const tokens = Array.from({ length: 2000 }, (_, at) =>
      hash('sha256', String(at), 'buffer')
        .subarray(at % 2 ? 8 : 0)
        .toString(at % 3 ? 'base64url' : 'hex'),
    )
    expect(tokens.filter((token) => pathShower('/*')(`/s/${token}`) !== '/s/[hidden]')).toEqual([])
  })
})

it.each([
  ['header:Authorization', 'reads a credential'],
  ['header:cookie', 'reads a credential'],
  ['header:x-api-key', 'reads a credential'],
  ['json:/user/password', 'reads a credential'],
  ['path:token', 'reads a credential'],
  ['header:Idempotency-Key', 'reads the idempotency key'],
  ['json:/idempotency_key', 'reads the idempotency key'],
  ['path:order', 'names no parameter'],
  ['query:shop', 'must be json:/POINTER'],
])('refuses the label %s', (source, message) => {
  const routes = [{ id: 'r', match: 'POST /a/:token', labels: { one: source } }]
  expect(() => parseSettings(routeList, routes)).toThrow(`[0].labels.one ${message}`)
})

it('reads several JSON fields as JSON.parse would, with numbers as written', () => {
  const text = '{"a":{"b":1,"x":2},"list":[5,{"id":9007199254740993}],"a":{"b":"two"}}'
  const paths = [['a', 'b'], ['a', 'x'], ['a'], ['list', '1', 'id'], ['list', '0', 'id']]
  expect(jsonAtEach(text, paths)).toEqual(['"two"', undefined, '{"b":"two"}', '9007199254740993', undefined])
})

it.each([
  null,
  'ran',
  [],
  { outcome: 'done' },
  { outcome: 'not-run', final: 'false' },
  { outcome: 'ran', status: '201' },
  { outcome: 'ran', status: 101 },
  { outcome: 'ran', status: 204, body: 'x' },
  { outcome: 'ran', body: { id: 1 } },
  { outcome: 'ran', body: 'a', bodyBase64: 'YQ==' },
  { outcome: 'ran', bodyBase64: 'not base64!' },
  { outcome: 'ran', bodybase64: 'YQ==' },
  { outcome: 'ran', headers: { 'a b': 'c' } },
  { outcome: 'ran', headers: { a: 'b\r\nc: d' } },
  { outcome: 'ran', headers: { a: 'b'.repeat(20_000) } },
  { outcome: 'ran', headers: { 'content-encoding': 'gzip' } },
  { outcome: 'ran', body: 'x'.repeat(2 ** 20 + 1) },
])('refuses verdict %#', (verdict) => expect(() => parseVerdict(verdict)).toThrow())
