import { createHash, hash } from 'node:crypto'
import { FormatError, OncewardError, refuse } from '../../errors.js'
import type { Answer } from '../answer.js'
import { unpack } from '../record/pack.js'
import type { Completed, Envelope } from '../record/record.js'
import { answerName, type Segments } from '../streams/segments.js'

const UNAVAILABLE = {
  redacted: 'an operator has removed its answer',
  too_large: 'its answer was too large to keep',
  not_recorded: 'an operator settled it without an answer',
}

export function verify(envelope: Envelope, sha256: string): void {
  if (sha256 !== envelope.sha256) throw new FormatError('The stored answer is damaged: its checksum does not match.')
}

/**
 * A completed operation's answer. A small one comes at once, without a promise. A long one comes in pieces
 * that suit a client, unless `pieceBytes` is given.
 * Fails with an `OncewardError` if none was kept, and with a `FormatError` if it is damaged.
 */
export function openAnswer(
  segments: Segments,
  operation: string,
  record: Completed,
  pieceBytes?: number,
): Answer | Promise<Answer> {
  const { envelope } = record
  const { body } = envelope
  if (body.kind === 'unavailable') {
    const detail = `The operation ran, but ${UNAVAILABLE[body.reason]}. Look up the outcome at the upstream.`
    throw new OncewardError(refuse('body_unavailable', { detail, operation }))
  }
  if (body.kind === 'segments') {
    const name = answerName(operation, record.identity.owner)
    return openSegments(envelope, segments.read(name, 0, envelope.bytes, pieceBytes))
  }
  return body.codec === 'raw' ? whole(envelope, body.data) : unpack(body).then((bytes) => whole(envelope, bytes))
}

function whole(envelope: Envelope, body: Buffer): Answer {
  verify(envelope, hash('sha256', body, 'base64url'))
  return { kind: 'whole', meta: envelope, body }
}

async function openSegments(envelope: Envelope, pieces: AsyncGenerator<Buffer>): Promise<Answer> {
  // The first segment is read before anything is sent, so that an answer that is gone gets a proper refusal.
  const { value: first } = await pieces.next()
  return { kind: 'stream', meta: envelope, length: envelope.bytes, chunks: verified(envelope, [first], pieces) }
}

/** The last piece is held back until the checksum is known to match. */
async function* verified(envelope: Envelope, read: Buffer[], rest: AsyncGenerator<Buffer>): AsyncGenerator<Buffer> {
  const sha256 = createHash('sha256')
  let bytes = 0
  try {
    for (let piece = read.pop(); piece; piece = (await rest.next()).value) {
      sha256.update(piece)
      bytes += piece.length
      if (bytes >= envelope.bytes) verify(envelope, sha256.digest('base64url'))
      yield piece
    }
  } finally {
    await rest.return(undefined)
  }
}
