import { hash } from 'node:crypto'
import fc from 'fast-check'
import { describe, expect, it } from 'vitest'
import { operationHash } from '../../src/engine/record/identity.js'
import { parseKey } from '../../src/engine/record/key.js'
import { Content } from '../../src/http/content.js'
import { canonicalJson, jsonAt } from '../../src/http/json/canonical.js'
import { fingerprint } from '../../src/http/policy/fingerprint.js'
import { compileRoutes, routeList } from '../../src/presets/routes.js'

fc.configureGlobal({ seed: 1, numRuns: 500 })
const value = fc.jsonValue({ stringUnit: 'binary' }).map((each) => JSON.parse(JSON.stringify(each)))
const reversed = (_, each) => (each?.constructor === Object ? Object.fromEntries(Object.entries(each).reverse()) : each)
const escaped = (text: string) =>
  text.replace(/[\u0080-\uffff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`)
const print = (url: string, type: string, body: string | Buffer) =>
  fingerprint({ method: 'POST', url, headers: { 'content-type': type } }, [], new Content(Buffer.from(body)))

describe('canonical JSON', () => {
  it('keeps the value', () => {
    fc.assert(fc.property(value, (each) => void expect(JSON.parse(canonicalJson(JSON.stringify(each)))).toEqual(each)))
  })

  it('ignores key order, white space and escapes', () => {
    fc.assert(
      fc.property(
        value,
        (each) => canonicalJson(escaped(JSON.stringify(each, reversed, '\t '))) === canonicalJson(JSON.stringify(each)),
      ),
    )
  })

  it('never makes damaged JSON equal to a different value', () => {
    const edit = fc.tuple(fc.nat(), fc.nat(2), fc.constantFrom('', ' ', '"', '\\', ',', ':', '0', '-', '}', '[', '\\u'))
    const property = fc.property(value, edit, (each, [at, drop, insert]) => {
      const text = JSON.stringify(each)
      const damaged = text.slice(0, at % text.length) + insert + text.slice((at % text.length) + drop)
      if (canonicalJson(damaged) === canonicalJson(text)) expect(JSON.parse(damaged)).toEqual(each)
    })
    fc.assert(property, { numRuns: 5000 })
  })

  it('orders a wide object, and keeps the order of a repeated name', () => {
    const members = Array.from({ length: 40_000 }, (_, index) => `"k${index}":${index}`)
    const canonical = (list) => canonicalJson(`{${list}}`)
    const usual = canonical([...members, '"k7":0'])
    expect(canonical([...members.toReversed(), '"k7":0'])).toBe(usual)
    for (const other of [
      ['"k7":0', ...members],
      [...members.with(9, '"k9":8'), '"k7":0'],
    ])
      expect(canonical(other)).not.toBe(usual)
  })

  it('gives long lists of short and long items the text that JSON.stringify does', () => {
    const item = fc.oneof(
      fc.nat(),
      fc.nat(40_000).map((length) => 'x'.repeat(length)),
      fc.nat(9000).map((count) => Array(count).fill(1)),
    )
    const holds = (list) => canonicalJson(JSON.stringify(list, null, 1)) === JSON.stringify(list)
    fc.assert(fc.property(fc.array(item), holds), { seed: 1, numRuns: 50 })
  })

  it('gives a very wide object the text that stored fingerprints rest on', () => {
    const valueAt = (at) => (at % 7 ? `{"b":[${at}], "a":"é"}` : `"${'x'.repeat(300)}"`)
    const members = Array.from({ length: 20_000 }, (_, at) => `"\\u006b${at % 19_990}": ${valueAt(at)}`)
    expect(hash('sha256', canonicalJson(`[{${members}},1]`))).toBe(
      '69a8a9795b2c02e3385985153e6510fc9bf86f608689bf66c45e1f027d24ab05',
    )
  })

  it('finds a value by its path', () => {
    const property = fc.property(fc.string(), value, value, (name, other, each) => {
      const text = JSON.stringify({ before: other, outer: [other, { [name]: each }] })
      return (
        jsonAt(text, ['outer', '1', name]) === canonicalJson(JSON.stringify(each)) &&
        jsonAt(text, ['outer', '2']) === undefined
      )
    })
    fc.assert(property)
  })
})

describe('the fingerprint', () => {
  it('tells any two bodies of bytes apart', () => {
    const type = fc.constantFrom('text/plain', 'multipart/form-data; boundary=a', 'multipart/mixed')
    const bytes = fc
      .array(fc.constantFrom('\r\n', '--', 'a', '\xff', '\xfe', ':1:'))
      .map((pieces) => Buffer.from(pieces.join(''), 'latin1'))
    fc.assert(
      fc.property(type, bytes, bytes, (each, a, b) => a.equals(b) === (print('/', each, a) === print('/', each, b))),
      { numRuns: 3000 },
    )
  })

  it('is the same for a key that keeps coming, whatever came with that key before', () => {
    const body = fc.constantFrom('{"a":1,"b":2}', '{"b":2,"a":1}', '{"a":1,"b":3}', '{"a":', '')
    const request = fc.tuple(fc.constantFrom('one', 'two'), fc.constantFrom('/a', '/b'), body)
    const holds = ([key, url, text]) => {
      const inbound = { method: 'POST', url, headers: { 'content-type': 'application/json' } }
      return fingerprint(inbound, [], new Content(Buffer.from(text)), key) === print(url, 'application/json', text)
    }
    fc.assert(fc.property(fc.array(request, { maxLength: 30 }), (requests) => requests.every(holds)))
  })

  it('does not merge invalid UTF-8, or the order of one repeated parameter', () => {
    const json = (byte) => Buffer.from([0x22, byte, 0x22])
    expect(print('/', 'application/json', json(0xff))).not.toBe(print('/', 'application/json', json(0xfe)))
    expect(print('/a?x=1&y=2', '', '')).toBe(print('//a/?y=2&x=1', '', ''))
    expect(print('/a?x=1&x=2', '', '')).not.toBe(print('/a?x=2&x=1', '', ''))
  })
})

describe('keys', () => {
  it('are refused, or are within their profile, whatever is sent', () => {
    const property = fc.property(fc.string({ unit: 'binary-ascii', maxLength: 140, size: 'max' }), (raw) => {
      const key = parseKey(raw, 'strict')
      return typeof key === 'string' ? /^[!-~]{22,128}$/.test(key) : key.code === 'key_invalid'
    })
    fc.assert(property)
  })

  it('are the same quoted and padded', () => {
    const property = fc.property(
      fc.stringMatching(/^[!#-~]{1,255}$/),
      (key) => parseKey(` ${JSON.stringify(key)}\t`, 'compatible') === key,
    )
    fc.assert(property)
  })

  it('name different operations when a field boundary moves', () => {
    const fields = fc.array(fc.stringMatching(/^[1:a]{0,3}$/), { minLength: 4, maxLength: 4 })
    fc.assert(
      fc.property(
        fields,
        fields,
        (a, b) => (operationHash(...a) === operationHash(...b)) === (JSON.stringify(a) === JSON.stringify(b)),
      ),
    )
  })
})

describe('route matching', () => {
  const matches = ['POST /v1/orders/:id', 'POST /v1/orders/new', '/v1/*', 'POST /models/x:generate', 'PUT /café']
  const compiled = compileRoutes(routeList.parse(matches.map((match) => ({ id: match, match }))), {
    maxBodyBytes: 1,
    waitMs: 1,
  })

  it.each([
    ['POST', '/v1/orders/7?a=/b', matches[0]],
    ['POST', '/v1/orders/NEW/', matches[1]],
    ['DELETE', '/v1/orders/7', matches[2]],
    ['POST', '/models/x%3Agenerate', matches[3]],
    ['POST', '/models/x:count', 'default'],
    ['PUT', '/CAF%C3%89', matches[4]],
    ['GET', '/v1/orders/7', undefined],
  ])('sends %s %s to %s', async (method, url, id) => expect((await compiled).match(method, url)?.id).toBe(id))

  it('requires the key on any path that a URL parser reads as a guarded one', async () => {
    const routeTable = await compiled
    const piece = fc.constantFrom(
      '/',
      '/v1',
      '/V1',
      '/orders',
      '/..',
      '/.',
      '/%2e%2e',
      '\\',
      '%',
      '%2F',
      ';',
      '#',
      '*',
      ':',
      'x',
    )
    const property = fc.property(fc.array(piece, { maxLength: 8 }), (pieces) => {
      const path = `/${pieces.join('')}`
      const { requiresKey } = routeTable.match('POST', path)
      return (
        requiresKey || !URL.canParse(path, 'http://h') || !/^\/v1\/+[^/%;]/i.test(new URL(path, 'http://h').pathname)
      )
    })
    fc.assert(property, { numRuns: 5000 })
  })
})
