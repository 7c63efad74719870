import { Command } from 'ioredis'

/** Text, or bytes behind a Latin-1 prefix. */
export type Argument = string | { readonly prefix: string; readonly value: Buffer }

/**
 * A script call with hundreds of arguments, whose strings are all ASCII. The driver measures and copies each argument
 * several times over, which was the largest cost of a write.
 */
export class ScriptCommand extends Command {
  readonly #words: readonly Argument[]

  constructor(name: 'eval' | 'evalsha', words: readonly Argument[]) {
    super(name)
    this.#words = words
  }

  override toWritable(): Buffer {
    const pieces: (string | Buffer)[] = []
    let text = `*${this.#words.length + 1}\r\n$${this.name.length}\r\n${this.name}\r\n`
    let size = 0
    for (const word of this.#words) {
      if (typeof word === 'string') {
        text += `$${word.length}\r\n${word}\r\n`
      } else {
        const { prefix, value } = word
        text += `$${prefix.length + value.length}\r\n${prefix}`
        pieces.push(text, value)
        size += text.length + value.length
        text = '\r\n'
      }
    }
    pieces.push(text)
    const bytes = Buffer.allocUnsafe(size + text.length)
    let at = 0
    for (const piece of pieces) {
      if (typeof piece === 'string') bytes.write(piece, at, 'latin1')
      else bytes.set(piece, at)
      at += piece.length
    }
    return bytes
  }
}
