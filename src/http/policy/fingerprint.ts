import { createHash } from 'node:crypto'
import type { IncomingHttpHeaders } from 'node:http'
import { fnv1a } from '../../base/fnv.js'
import { orderBy } from '../../base/order.js'
import { digest } from '../../engine/record/identity.js'
import type { Target } from '../../engine/record/record.js'
import { Findings, inspection } from '../body/inspection.js'
import { Content } from '../content.js'
import type { Inbound } from '../exchange.js'
import { headerOf, isJsonType, mediaType } from '../headers.js'
import { canonicalJson } from '../json/canonical.js'
import { concretePath, pathOf } from '../routes/path.js'
import { unlessRepeated } from './repeats.js'

/** Above this, hashing the body apart is cheaper than copying it after the rest. */
const MAX_JOINED_LENGTH = 16 * 1024
/** What follows this many parts of a multipart body is compared byte for byte. */
const MAX_PARTS = 10_000
const BODY_FORM = 'http/policy/fingerprint.js#bodyForm'
const FORWARDED_HOST = /(?:^|[;,])\s*host="?([^";,]+)/i
const HOST_NAME = /^\s*([\w.-]{0,252}[\w-])/
const IPV4 = /^[\d.]+$/

/**
 * What makes two requests the same: method, path, query, media type, the route's declared headers, and the body.
 * Everything else may differ between attempts. `key` only saves work. Throws a `JsonTooDeepError`.
 */
export function fingerprint(inbound: Inbound, declared: readonly string[], content: Content, key?: string): string {
  const { method, url, headers } = inbound
  const path = pathOf(url)
  const type = mediaType(headers['content-type'])
  // No line break can be in a URL or a header, so the lines are unambiguous.
  let head = `${method}\n${concretePath(path)}\n${sortedQuery(url.slice(path.length + 1))}\n${type}\n`
  for (const name of declared) if (headers[name] !== undefined) head += `${name}:${headerOf(headers, name)}\n`
  const compute = (): string => digest(`${head}\n${bodyForm(content, [type, headers['content-type'] ?? ''])}`)
  const json = key && !content.findings && isJsonType(type) && !type.startsWith('multipart/') && content.text
  return json ? unlessRepeated(key, head, json, compute) : compute()
}

/** What stands for a body in a fingerprint. */
const bodyForm = inspection(BODY_FORM, (content, [type, contentType]: [string, string]): string => {
  if (type.startsWith('multipart/')) return `parts:${digestOfParts(contentType, content.bytes)}`
  const json = isJsonType(type) && content.text ? canonicalJson(content.text) : undefined
  if (json === undefined) return `bytes:${digest(content.bytes)}`
  return json.length > MAX_JOINED_LENGTH ? `json:${digest(json)}` : json
})

/**
 * For a route that changes a body before it is compared. The result gives the content to pass to `fingerprint`, and
 * leaves `rewrite` to the thread when a body is large. `id` is as for `inspection`.
 */
export function rewriting(
  id: string,
  rewrite: (content: Content) => Content,
): (inbound: Inbound, content: Content) => Content {
  const rewrittenForm = inspection(id, (content, types: [string, string]) => bodyForm(rewrite(content), types))
  return ({ headers }, content) => {
    if (!content.findings) return rewrite(content)
    const argument: [string, string] = [mediaType(headers['content-type']), headers['content-type'] ?? '']
    const findings = new Findings()
    findings.set({ id: BODY_FORM, argument }, { value: rewrittenForm(content, argument) })
    return new Content(content.bytes, findings)
  }
}

/** Where a request went. The fingerprint covers its path and query too, and these only tell which part differs. */
export function targetOf({ method, url, headers }: Inbound, withHost: boolean): Target {
  const path = pathOf(url)
  return {
    host: withHost ? hostNameOf(headers) : '',
    path: fnv1a(`${method} ${concretePath(path)}`),
    query: path === url ? 0 : fnv1a(sortedQuery(url.slice(path.length + 1))),
  }
}

/**
 * The name that the client asked for, which a proxy before this one may have moved to a forwarding header. An address,
 * `localhost` and a port say only which instance was reached, so they count as no name.
 */
function hostNameOf(headers: IncomingHttpHeaders): string {
  const forwarded =
    headerOf(headers, 'x-forwarded-host') ?? (headers.forwarded && FORWARDED_HOST.exec(headers.forwarded)?.[1])
  const name = HOST_NAME.exec(forwarded || headers.host || '')?.[1]?.toLowerCase() ?? ''
  return name === 'localhost' || IPV4.test(name) ? '' : name
}

/** Parameters with different names may come in any order. Those with one name keep theirs. */
function sortedQuery(query: string): string {
  if (!query.includes('&')) return query
  const nameOf = (pair: string): string => pair.split(/[=[]|%5B/i, 1)[0] as string
  return orderBy(query.split('&'), nameOf).join('&')
}

/** SDKs pick a new boundary for each attempt, so the body is hashed as the stretches between its boundaries. */
function digestOfParts(contentType: string, body: Buffer): string {
  const boundary = /;\s*boundary=(?:"([^"]+)"|([^;\s]+))/i.exec(contentType)
  const delimiter = Buffer.from(`\r\n--${boundary?.[1] ?? boundary?.[2] ?? ''}`, 'latin1')
  const hash = createHash('sha256')
  // The first delimiter may open the body, with no line break before it.
  let start = body.subarray(0, delimiter.length - 2).equals(delimiter.subarray(2)) ? delimiter.length - 2 : 0
  hash.update(start > 0 ? 'opened' : 'prefixed')
  for (let parts = 0; start <= body.length; parts++) {
    const found = parts < MAX_PARTS ? body.indexOf(delimiter, start) : -1
    const end = found < 0 ? body.length : found
    hash.update(`:${end - start}:`).update(body.subarray(start, end))
    start = end + delimiter.length
  }
  return hash.digest('base64url')
}
