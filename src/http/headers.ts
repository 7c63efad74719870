import type { IncomingHttpHeaders } from 'node:http'

export const OPERATION_HEADER = 'x-onceward-operation'
export const STATUS_HEADER = 'onceward-status'
export const REPLAYED_HEADER = 'idempotent-replayed'
/** The app's own word on what happened. It never reaches the client. */
export const EFFECT_HEADER = 'onceward-effect'
/** Tells the openai, Anthropic and Stripe SDKs that a retry would get the same answer. */
export const NO_RETRY: readonly string[] = ['x-should-retry', 'false', 'stripe-should-retry', 'false']

/** Sent with a claimed request: the envelope holds the plain body, and compression is chosen for each client. */
export const UNCOMPRESSED: readonly string[] = ['accept-encoding', 'identity']

export const NO_TRANSFORM = /no-transform/i

const HOP_BY_HOP = new Set([
  'connection',
  'keep-alive',
  'proxy-authenticate',
  'proxy-authorization',
  'proxy-connection',
  'te',
  'trailer',
  'transfer-encoding',
  'upgrade',
])

/** Whether a header is for one connection only, by its name or because `Connection` lists it. */
export function isHopByHop(name: string, connection: string | string[] | undefined): boolean {
  if (HOP_BY_HOP.has(name)) return true
  if (connection === undefined || connection === 'keep-alive') return false
  return String(connection)
    .toLowerCase()
    .split(/\s*,\s*/)
    .includes(name)
}

type HeaderValues = Readonly<Record<string, string | number | readonly string[] | undefined>>

/** The end-to-end headers, as a list of names and values in turn. Names must be in lower case. */
export function endToEnd(headers: HeaderValues): string[] {
  const list: string[] = []
  const connection = headers.connection as string | string[] | undefined
  for (const name in headers) {
    const value = headers[name]
    if (value === undefined || isHopByHop(name, connection)) continue
    if (typeof value === 'object') for (const each of value) list.push(name, each)
    else list.push(name, String(value))
  }
  return list
}

export function pairsOf(list: readonly string[]): [string, string][] {
  const pairs: [string, string][] = []
  for (let at = 0; at < list.length; at += 2) pairs.push([list[at] as string, list[at + 1] as string])
  return pairs
}

export function headerIn(list: readonly string[], name: string): string | undefined {
  for (let at = 0; at < list.length; at += 2) if (list[at] === name) return list[at + 1]
  return undefined
}

export function without(list: readonly string[], ...names: string[]): string[] {
  return list.filter((_, at) => !names.includes(list[at - (at % 2)] as string))
}

/** Adds a name to `Vary`, unless it is covered already. */
export function addVary(list: string[], name: string): string[] {
  const named = pairsOf(list).flatMap(([each, value]) => (each === 'vary' ? value.toLowerCase().split(',') : []))
  if (!named.some((each) => each.trim() === name || each.trim() === '*')) list.push('vary', name)
  return list
}

const OF_THE_BYTES =
  /digest|checksum|signature|integrity|(^|-)(md5|sha-?\d+|crc-?\d+\w*|hash|hmac|jws|sig)(-|$)|^(content-range|server-authorization|authentication-info)$/

/** Whether a header holds only for the body's exact bytes, so that another content coding would make it false. */
export function describesBytes(name: string, value: string): boolean {
  if (name === 'etag') return !value.startsWith('W/')
  return name === 'accept-ranges' ? value !== 'none' : OF_THE_BYTES.test(name)
}

/** Whether an answer must keep its content coding: it is a range, forbids a change, or has a header about its bytes. */
export function mustKeepBytes(status: number, headers: readonly string[]): boolean {
  const binds = ([name, value]: [string, string]): boolean =>
    name === 'cache-control' ? NO_TRANSFORM.test(value) : describesBytes(name, value)
  return status === 206 || pairsOf(headers).some(binds)
}

export function headerOf(headers: IncomingHttpHeaders, name: string): string | undefined {
  const value = headers[name]
  return typeof value === 'string' ? value : Array.isArray(value) ? value.join(', ') : undefined
}

/** `application/json` from `Application/JSON; charset=utf-8`. */
export function mediaType(contentType: string | undefined): string {
  if (contentType === undefined || contentType === 'application/json') return contentType ?? ''
  return (contentType.split(';', 1)[0] as string).trim().toLowerCase()
}

export function isJsonType(type: string): boolean {
  return type === 'application/json' || type.endsWith('+json')
}

/** The members of a header that is a list, in lower case, from all its lines. */
export function valuesOf(rawHeaders: readonly string[], name: string): string[] {
  const values: string[] = []
  for (let at = 0; at < rawHeaders.length; at += 2) {
    const each = rawHeaders[at] as string
    if (each.length !== name.length || each.toLowerCase() !== name) continue
    const value = (rawHeaders[at + 1] as string).toLowerCase()
    if (value.includes(',')) for (const member of value.split(',')) values.push(member.trim())
    else values.push(value)
  }
  return values
}
