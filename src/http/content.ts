import { isUtf8 } from 'node:buffer'
import type { Transform } from 'node:stream'
import { createBrotliDecompress, createUnzip } from 'node:zlib'
import { type Refusal, refuse } from '../errors.js'

const DECODERS = new Map<string, () => Transform>([
  ['gzip', createUnzip],
  ['x-gzip', createUnzip],
  ['deflate', createUnzip],
  ['br', createBrotliDecompress],
])

/** `undefined` for no coding, and for one that is not known: such a body is handled as opaque bytes. */
export function decoderFor(contentEncoding: string | undefined): (() => Transform) | undefined {
  return contentEncoding === undefined ? undefined : DECODERS.get(contentEncoding.trim().toLowerCase())
}

export function tooLarge(limitBytes: number, what: string = 'The request body'): Refusal {
  return refuse('body_too_large', { detail: `${what} is over the limit of ${limitBytes} bytes. Send a smaller one.` })
}

/** Stops at the limit, so that a small body that inflates hugely costs no more than a large one. */
export async function inflate(body: Buffer, decoder: Transform, limitBytes: number): Promise<Buffer | Refusal> {
  const chunks: Buffer[] = []
  let bytes = 0
  try {
    for await (const chunk of decoder.end(body) as AsyncIterable<Buffer>) {
      bytes += chunk.length
      if (bytes > limitBytes) return tooLarge(limitBytes, 'The request body, once decompressed,')
      chunks.push(chunk)
    }
  } catch (cause) {
    return refuse('bad_request', { detail: 'The request body does not decode as its Content-Encoding says.', cause })
  }
  return Buffer.concat(chunks)
}

/** A request's body without its content coding. */
export class Content {
  readonly bytes: Buffer
  #text: string | undefined | null = null

  constructor(bytes: Buffer) {
    this.bytes = bytes
  }

  /** `undefined` unless it is UTF-8: different invalid bytes would all read as the same character. */
  get text(): string | undefined {
    if (this.#text === null) {
      const { bytes } = this
      this.#text = isUtf8(bytes) ? bytes.toString() : undefined
    }
    return this.#text
  }
}
