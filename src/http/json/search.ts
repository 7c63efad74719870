import { parseJson } from '../../base/json.js'
import { BACKSLASH, CLOSE_ARRAY, CLOSE_OBJECT, COLON, COMMA, OPEN_ARRAY, OPEN_OBJECT, QUOTE, SPACE } from './syntax.js'

/** A name or a value that is longer than this is no part of a key. */
const MAX_TOKEN_BYTES = 8 * 1024

/**
 * Finds the strings and literals at one path in JSON that arrives in pieces. It keeps almost nothing, so it serves for
 * bodies of any size and depth. It does not check that the text is well formed.
 */
export class JsonFieldSearch {
  readonly #path: readonly string[]
  /** For each open container as deep as the path goes: the current member's name, or the current item's index. */
  readonly #steps: (string | number | undefined)[] = []
  #depth = 0
  #token: number[] = []
  #inString = false
  #escaped = false

  constructor(path: readonly string[]) {
    this.#path = path
  }

  /** The JSON text of each value at the path that ends in this chunk. */
  push(chunk: Uint8Array): string[] {
    const found: string[] = []
    for (let at = 0; at < chunk.length; at++) {
      const byte = chunk[at] as number
      if (this.#inString) {
        this.#inString = this.#escaped || byte !== QUOTE
        this.#escaped = !this.#escaped && byte === BACKSLASH
        this.#keep(byte)
      } else if (byte === OPEN_OBJECT || byte === OPEN_ARRAY) {
        if (this.#depth < this.#path.length) this.#steps[this.#depth] = byte === OPEN_ARRAY ? 0 : undefined
        this.#depth++
        this.#token.length = 0
      } else if (byte === COLON || byte === COMMA || byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) {
        if (this.#depth > 0 && this.#depth <= this.#path.length) this.#endToken(byte, found)
        if (byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) this.#depth--
      } else if (byte > SPACE) {
        this.#inString = byte === QUOTE
        this.#keep(byte)
      }
    }
    return found
  }

  #keep(byte: number): void {
    if (this.#depth <= this.#path.length && this.#token.length <= MAX_TOKEN_BYTES) this.#token.push(byte)
  }

  #endToken(delimiter: number, found: string[]): void {
    const level = this.#depth - 1
    const step = this.#steps[level]
    const token = this.#token
    this.#token = []
    if (delimiter === COLON) {
      this.#steps[level] = nameIn(Buffer.from(token).toString())
      return
    }
    const atPath =
      this.#depth === this.#path.length && this.#path.every((name, at) => name === this.#steps[at]?.toString())
    if (atPath && token.length > 0 && token.length <= MAX_TOKEN_BYTES) found.push(Buffer.from(token).toString())
    this.#steps[level] = typeof step === 'number' ? step + 1 : undefined
  }
}

function nameIn(token: string): string | undefined {
  return token.includes('\\') ? (parseJson(token) as string | undefined) : token.slice(1, -1)
}
