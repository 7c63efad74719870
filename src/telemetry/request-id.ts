import { randomUUID } from 'node:crypto'
import { bare } from '../http/doubt/description.js'
import { headerOf } from '../http/headers.js'
import type { Report } from '../http/policy/report.js'

const PLAIN_ID = /^[\w.:=-]{1,128}$/
const TRACE_ID = /^[\da-f]{2}-([\da-f]{32})-/

const known = new WeakMap<Report, string>()

/** The id that joins a request's log line, audit line, span and conflict: the client's, or else a new one. */
export function requestIdOf(report: Report): string {
  const id = known.get(report) ?? offered(report) ?? randomUUID()
  known.set(report, id)
  return id
}

function offered({ inbound: { headers }, key, operation, refusal }: Report): string | undefined {
  // Clients often send one value as both request id and key. A request that was refused before its key was read
  // cannot be checked for that.
  if (key === undefined && !operation && refusal && refusal.code !== 'key_missing') return undefined
  const traceId = TRACE_ID.exec(headerOf(headers, 'traceparent') ?? '')?.[1]
  return [headerOf(headers, 'x-request-id'), headerOf(headers, 'x-correlation-id'), traceId].find(
    (id) => id && PLAIN_ID.test(id) && !(key && overlap(bare(id), bare(key))),
  )
}

function overlap(one: string, other: string): boolean {
  return one.includes(other) || other.includes(one)
}
