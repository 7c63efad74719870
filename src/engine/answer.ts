import type { Refusal } from '../errors.js'
import type { Meta } from './record/record.js'

export interface Whole {
  readonly kind: 'whole'
  readonly meta: Meta
  readonly body: Buffer
}

/** `chunks` throws when the answer is cut short, and ends normally only when the answer is whole and durable. */
export interface Stream {
  readonly kind: 'stream'
  readonly meta: Meta
  /** The body's length, where it is known beforehand. */
  readonly length: number | undefined
  readonly chunks: AsyncIterable<Buffer>
}

export type Answer = Whole | Stream

export interface Replay {
  readonly kind: 'replay'
  readonly answer: Answer
}

/** What a duplicate gets. */
export type Verdict = Replay | Refusal

export async function readBody(answer: Answer): Promise<Buffer> {
  if (answer.kind === 'whole') return answer.body
  const chunks: Buffer[] = []
  for await (const chunk of answer.chunks) chunks.push(chunk)
  return Buffer.concat(chunks)
}

/** Drops a stream that nobody will read. It frees what it holds, such as a connection, only once it has been started. */
export async function discard(chunks: AsyncIterable<Buffer>): Promise<void> {
  try {
    for await (const _ of chunks) break
  } catch {
    // Nobody is waiting for this answer.
  }
}
