import { Command } from 'ioredis'
import { NO_BYTES } from '../../base/bytes.js'

/** Text, or bytes behind a Latin-1 prefix. */
export type Argument = string | { readonly prefix: string; readonly value: Buffer }

/** The line that ends one argument and announces the next, for each length that keys and small heads have. */
const SEPARATORS = Array.from({ length: 2048 }, (_, length) => separator(length))

function separator(length: number): string {
  return ['\r\n$', length, '\r\n'].join('')
}

/**
 * A script call with hundreds of arguments, whose strings are all ASCII. It is encoded here because the driver copies
 * each argument several times. Without it, a new `once.run` of 1 KB takes 8% more CPU (20.9 µs, not 19.3; 64 at once).
 */
export class ScriptCommand extends Command {
  #bytes: Buffer

  constructor(name: 'eval' | 'evalsha', script: string, keys: readonly string[], args: readonly Argument[]) {
    super(name)
    const pieces: (string | Buffer)[] = []
    let text = `*${3 + keys.length + args.length}${bulk(name)}${bulk(script)}${bulk(`${keys.length}`)}`
    let size = 0
    for (const key of keys) text += bulk(key)
    for (const word of args) {
      if (typeof word === 'string') text += bulk(word)
      else {
        const { prefix, value } = word
        text += announce(prefix.length + value.length) + prefix
        pieces.push(text, value)
        size += text.length + value.length
        text = ''
      }
    }
    text += '\r\n'
    pieces.push(text)
    this.#bytes = Buffer.allocUnsafe(size + text.length)
    let at = 0
    for (const piece of pieces) {
      if (typeof piece === 'string') this.#bytes.write(piece, at, 'latin1')
      else this.#bytes.set(piece, at)
      at += piece.length
    }
  }

  /** It is sent once. The driver's closures keep a command alive until a full garbage collection, so the bytes are dropped. */
  override toWritable(): Buffer {
    const bytes = this.#bytes
    this.#bytes = NO_BYTES
    return bytes
  }
}

function announce(length: number): string {
  return SEPARATORS[length] ?? separator(length)
}

function bulk(text: string): string {
  return announce(text.length) + text
}
