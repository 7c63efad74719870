import { JsonFieldSearch } from '../../../http/json/search.js'
import { LF } from '../../json-rpc/events.js'

export interface LineListener {
  /** A line with its line break. Only the last may lack one. */
  line(bytes: Buffer): void
  /** A line past the limit has been dropped. `id` is its JSON-RPC id, and `hasMethod` tells a request from a response. */
  tooLong(id: string | undefined, hasMethod: boolean): void
}

/** Splits bytes into lines, and holds no more than `limitBytes`. */
export class Lines {
  readonly #limitBytes: number
  readonly #listener: LineListener
  #held: Buffer[] = []
  #bytes = 0
  #dropped: DroppedLine | undefined

  constructor(limitBytes: number, listener: LineListener) {
    this.#limitBytes = limitBytes
    this.#listener = listener
  }

  push(chunk: Buffer): void {
    for (let from = 0; from < chunk.length; ) {
      const end = chunk.indexOf(LF, from) + 1
      const piece = chunk.subarray(from, end || chunk.length)
      from += piece.length
      this.#bytes += piece.length
      this.#held.push(piece)
      if (this.#bytes > this.#limitBytes) {
        this.#dropped ??= new DroppedLine()
        for (const each of this.#held.splice(0)) this.#dropped.push(each)
      }
      if (end > 0) this.end()
    }
  }

  /** Ends the line that is under way. */
  end(): void {
    const [held, dropped] = [this.#held, this.#dropped]
    this.#held = []
    this.#bytes = 0
    this.#dropped = undefined
    if (dropped) this.#listener.tooLong(dropped.id, dropped.hasMethod)
    else if (held.length > 0) this.#listener.line(held.length === 1 ? (held[0] as Buffer) : Buffer.concat(held))
  }
}

class DroppedLine {
  id: string | undefined
  hasMethod = false
  readonly #ids = new JsonFieldSearch(['id'])
  readonly #methods = new JsonFieldSearch(['method'])

  push(piece: Buffer): void {
    this.id = this.#ids.push(piece).findLast((token) => /^(-?\d+|"[^\\\p{Cc}]*")$/u.test(token)) ?? this.id
    this.hasMethod ||= this.#methods.push(piece).length > 0
  }
}
