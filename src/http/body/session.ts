import { bufferOf, NO_BYTES } from '../../base/bytes.js'
import type { Refusal } from '../../errors.js'
import { Content, decoderFor, inflate } from '../content.js'
import { JsonTooDeepError } from '../json/canonical.js'
import { inspectors, type Question } from './inspection.js'

export type Order =
  | { readonly kind: 'open'; readonly bytes: Uint8Array }
  | { readonly kind: 'inflate'; readonly coding: string; readonly limitBytes: number }
  | { readonly kind: 'ask'; readonly question: Question }
  | { readonly kind: 'close' }

export interface Result {
  readonly value?: unknown
  /** The inflated body, or why there is none. */
  readonly inflated?: Uint8Array | Refusal
  readonly tooDeep?: true
  readonly error?: unknown
}

const NO_CONTENT = new Content(NO_BYTES)

/** Holds one large body at a time, and carries out orders about it. */
export class Session {
  #content = NO_CONTENT

  async obey(order: Order): Promise<Result> {
    try {
      if (order.kind === 'ask') return { value: await this.#answer(order.question) }
      if (order.kind === 'inflate') return { inflated: await this.#inflate(order.coding, order.limitBytes) }
      this.#content = order.kind === 'open' ? new Content(bufferOf(order.bytes)) : NO_CONTENT
      return {}
    } catch (error) {
      return error instanceof JsonTooDeepError ? { tooDeep: true } : { error }
    }
  }

  async #answer({ id, argument }: Question): Promise<unknown> {
    const inspector = inspectors.get(id)
    if (!inspector) throw new Error(`The module of ${id} does not declare it.`)
    await inspector.prepare?.(argument)
    return inspector.inspect(this.#content, argument)
  }

  async #inflate(coding: string, limitBytes: number): Promise<Buffer | Refusal> {
    const { bytes } = this.#content
    const decoder = decoderFor(coding, limitBytes)
    const plain = decoder ? await inflate(bytes, decoder(), limitBytes) : bytes
    if (Buffer.isBuffer(plain)) this.#content = new Content(plain)
    return plain
  }
}
