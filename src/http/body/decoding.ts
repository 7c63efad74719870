import { memory } from '../../base/memory.js'
import { type Refusal, refuse } from '../../errors.js'
import { decoderFor, inflate } from '../content.js'
import type { Inbound } from '../exchange.js'
import { MEMORY_WAIT_MS } from './arrival.js'
import type { LargeBody } from './examiner.js'

/** Examining a body of this size takes a few milliseconds. A larger one goes to a thread. */
const MAX_INLINE_BYTES = 256 * 1024

/** A body without its content coding, if that is small enough to handle on the event loop. */
export function decodeSmall(
  { headers }: Inbound,
  body: Buffer,
  limitBytes: number,
): Buffer | undefined | Promise<Buffer | undefined> {
  if (body.length > MAX_INLINE_BYTES) return undefined
  const mostBytes = Math.min(limitBytes, MAX_INLINE_BYTES)
  const decoder = body.length > 0 ? decoderFor(headers['content-encoding'], mostBytes) : undefined
  if (!decoder) return body
  return inflate(body, decoder(), mostBytes).then((plain) => (Buffer.isBuffer(plain) ? plain : undefined))
}

/** Waits until there is memory for the most that a body may inflate to. */
export async function roomToInflate({ hold }: Inbound, body: Buffer, limitBytes: number): Promise<Refusal | undefined> {
  const room = (await hold?.reserve(memory.largeBodies, body.length + limitBytes, MEMORY_WAIT_MS)) ?? true
  return room ? undefined : refuse('overloaded')
}

/** Inflates a body on its thread, and gives back the part of `roomToInflate` that was not needed. */
export async function inflateLarge(
  { headers, hold }: Inbound,
  body: Buffer,
  large: LargeBody,
  limitBytes: number,
): Promise<Buffer | Refusal> {
  const plain = await large.inflate(headers['content-encoding'] ?? '', limitBytes)
  hold?.resize(memory.largeBodies, body.length + (Buffer.isBuffer(plain) ? plain.length : 0))
  return plain
}
