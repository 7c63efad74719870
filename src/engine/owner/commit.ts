import { hash } from 'node:crypto'
import { DAY_MS } from '../../base/units.js'
import { VERSION } from '../../base/version.js'
import type { EngineContext } from '../context.js'
import { pack, SEGMENT_BYTES } from '../record/pack.js'
import { type Body, type ClaimIdentity, type Completed, type Envelope, type Meta, redacted } from '../record/record.js'
import { answerName } from '../streams/segments.js'
import { type Hold, writeFenced } from './fence.js'

/** About what a store spends on a record besides its body. */
const RECORD_OVERHEAD_BYTES = 500
/** Segments are timed just before their record, and must not expire just before it. */
const SEGMENT_MARGIN_MS = 2000

/** A finished answer on its way to the store. The journal keeps exactly this. */
export interface Completion {
  readonly envelope: Omit<Envelope, 'body'>
  /** The body's first segments, which are stored already. */
  readonly savedSegments: number
  /** The rest of the body, or `undefined` for an answer past the size limit. */
  readonly rest: Buffer | undefined
}

/** An answer's body, once all of it has come. */
export interface Captured extends Omit<Completion, 'envelope'>, Pick<Envelope, 'bytes' | 'sha256'> {
  readonly savedBytes: number
}

export function capturedWhole({ maxAnswerBytes }: EngineContext, body: Buffer): Captured {
  const rest = body.length > maxAnswerBytes ? undefined : body
  return { bytes: body.length, sha256: hash('sha256', body, 'base64url'), savedSegments: 0, savedBytes: 0, rest }
}

export function completionOf(
  { clock }: EngineContext,
  { status, headers }: Meta,
  { bytes, sha256, savedSegments, rest }: Captured,
  timeZone?: string,
): Completion {
  const envelope = { status, headers, bytes, sha256, gatewayBuild: VERSION, at: clock.now(), timeZone }
  return { envelope, savedSegments, rest }
}

/** Stores an answer through the fence. Resolves to the bytes it added, or `undefined` for a superseded owner. */
export async function commit(
  context: EngineContext,
  hold: Hold,
  completion: Completion,
  clear: boolean,
): Promise<number | undefined> {
  const { envelope, storedBytes } = await envelopeOf(context, hold, completion)
  const completed = (identity: ClaimIdentity): Completed => ({
    state: 'completed',
    identity,
    envelope: identity.redacted ? redacted(envelope) : envelope,
  })
  const record = await writeFenced(context, hold, completed, { clear, label: 'completed', holdMs: context.holdMs })
  const kept = record?.state === 'completed' ? record.envelope.body : undefined
  if (envelope.body.kind === 'segments' && kept?.kind !== 'segments') {
    await context.segments.remove(answerName(hold.hash, hold.identity.owner))
  }
  return kept && storedBytes
}

/** The envelope for a record. A large answer's segments are stored first, and expire if no record names them. */
export async function envelopeOf(
  context: EngineContext,
  hold: Omit<Hold, 'stamp'>,
  completion: Completion,
): Promise<{ envelope: Envelope; storedBytes: number }> {
  const { rest, savedSegments } = completion
  let body: Body
  let storedBytes = RECORD_OVERHEAD_BYTES
  if (!rest) body = { kind: 'unavailable', reason: 'too_large' }
  else if (savedSegments === 0 && rest.length <= SEGMENT_BYTES) {
    const packing = pack(rest)
    const { codec, data } = packing instanceof Promise ? await packing : packing
    body = { kind: 'inline', codec, data }
    storedBytes += data.length
  } else {
    body = { kind: 'segments' }
    storedBytes += await saveSegments(context, hold, rest, savedSegments)
  }
  const { status, headers, bytes, sha256, gatewayBuild, at, timeZone } = completion.envelope
  return { envelope: { status, headers, bytes, sha256, gatewayBuild, at, timeZone, body }, storedBytes }
}

async function saveSegments(
  context: EngineContext,
  hold: Omit<Hold, 'stamp'>,
  rest: Buffer,
  firstIndex: number,
): Promise<number> {
  const { segments } = context
  const answer = answerName(hold.hash, hold.identity.owner)
  // The archive takes a record only after its grace.
  const heldMs = context.holdMs && hold.identity.graceMs + context.holdMs
  const ttlMs = hold.identity.ttlMs + heldMs + SEGMENT_MARGIN_MS
  let storedBytes = 0
  for (let at = 0; at < rest.length; at += SEGMENT_BYTES) {
    const bytes = rest.subarray(at, at + SEGMENT_BYTES)
    storedBytes += await segments.save(answer, firstIndex + at / SEGMENT_BYTES, bytes, unfinishedTtlMs(context, hold))
  }
  await segments.expireIn(answer, ttlMs)
  return storedBytes
}

/** Until an answer is finished its window has not begun, so its segments are given a day on top. */
export function unfinishedTtlMs(context: EngineContext, { identity }: Pick<Hold, 'identity'>): number {
  return identity.ttlMs + context.holdMs + DAY_MS
}
