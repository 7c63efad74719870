import { pipeline } from 'node:stream'
import { promisify } from 'node:util'
import { constants, createGzip, gzip } from 'node:zlib'
import { codecs } from '../../base/async/queue.js'
import type { Answer } from '../../engine/answer.js'
import type { Inbound, Outbound } from '../exchange.js'
import { addVary, headerIn, headerOf, isJsonType, mediaType, mustKeepBytes, NO_TRANSFORM } from '../headers.js'

/** A smaller body fits one packet as it is. */
const MIN_GZIP_BYTES = 1024
const GZIP = { level: constants.Z_BEST_SPEED }
const gzipWhole = promisify(gzip)

/** Sends an answer, gzipped if this client takes that. `headers` is added to. */
export function deliver(inbound: Inbound, outbound: Outbound, answer: Answer, headers: string[]): void | Promise<void> {
  const { status } = answer.meta
  const length = answer.kind === 'whole' ? answer.body.length : answer.length
  // An answer of unknown length is live, and a compressor would hold its chunks back.
  const negotiable = (length ?? 0) >= MIN_GZIP_BYTES && isCompressible(status, headers)
  if (negotiable) addVary(headers, 'accept-encoding')
  if (negotiable && prefersGzip(inbound)) {
    headers.push('content-encoding', 'gzip')
    if (answer.kind === 'whole')
      return codecs.run(() => gzipWhole(answer.body, GZIP)).then((body) => outbound.send(status, headers, body))
    // A failure reaches the reader through the compressor.
    return outbound.stream(
      status,
      headers,
      pipeline(answer.chunks, createGzip(GZIP), () => {}),
    )
  }
  if (answer.kind === 'whole') return outbound.send(status, headers, answer.body)
  if (length !== undefined) headers.push('content-length', String(length))
  return outbound.stream(status, headers, answer.chunks)
}

function prefersGzip({ headers }: Inbound): boolean {
  const accepted = headerOf(headers, 'accept-encoding')
  if (!accepted || NO_TRANSFORM.test(headers['cache-control'] ?? '')) return false
  const weights = new Map<string, number>()
  for (const item of accepted.toLowerCase().split(',')) {
    const [coding = '', weight = '1'] = item.split(/;\s*q=/)
    weights.set(coding.trim(), Number(weight))
  }
  const gzip = weights.get('gzip') ?? weights.get('x-gzip') ?? weights.get('*') ?? 0
  return gzip > 0 && gzip >= (weights.get('identity') ?? weights.get('*') ?? 0)
}

/** An answer with a strong ETag, a digest or a signature is sent as it is, so that they stay true. */
function isCompressible(status: number, headers: readonly string[]): boolean {
  const type = mediaType(headerIn(headers, 'content-type'))
  if (type === 'text/event-stream') return false
  if (!isJsonType(type) && !/^text\/|xml$|javascript$|ndjson$/.test(type)) return false
  return headerIn(headers, 'content-encoding') === undefined && !mustKeepBytes(status, headers)
}
