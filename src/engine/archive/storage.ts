import { createHash } from 'node:crypto'
import { FormatError } from '../../errors.js'
import { STAMP_LENGTH } from '../../store/contract.js'
import type { Objects } from '../../store/objects/objects.js'
import { type Packed, pack, unpack } from '../record/pack.js'
import { type ArchiveEntry, ENTRY, ERASURE, type Erasure, PIECE, withoutAnswer } from './entry.js'

const NOTHING: Packed = { codec: 'raw', data: Buffer.alloc(0) }

/**
 * The archive's objects: `HASH/ID` is an entry, `HASH/ID-N` a further piece of its answer, and `HASH/ID-erased` says
 * that an operator has erased it. A writer looks for that mark after it has written, and an eraser looks for objects
 * after it has marked, so whichever comes last removes the answer.
 */
export class ArchiveStorage {
  readonly #objects: Objects

  constructor(objects: Objects) {
    this.#objects = objects
  }

  /** The entry goes last, so one that can be seen is whole. */
  async put(entry: ArchiveEntry, body: AsyncIterable<Buffer> | readonly Buffer[]): Promise<void> {
    const name = nameOf(entry)
    let first: Packed | undefined
    let pieces = 0
    try {
      for await (const bytes of body) {
        const { codec, data } = await pack(bytes)
        if (first) await this.#objects.put(`${name}-${++pieces}`, PIECE.encode({ codec }, data))
        first ??= { codec, data }
      }
      await this.#write(entry, first ?? NOTHING, pieces)
    } finally {
      await this.#applyErasure(entry)
    }
  }

  async has(entry: ArchiveEntry): Promise<boolean> {
    return (await this.#objects.get(nameOf(entry))) !== undefined
  }

  /** Whether anything of an operation is here, even a part of an entry or a damaged one. */
  async holds(hash: string): Promise<boolean> {
    return (await this.#ids(hash)).length > 0
  }

  /** An operation's entries, the newest first. */
  async find(hash: string): Promise<ArchiveEntry[]> {
    const entries: ArchiveEntry[] = []
    for (const id of await this.#ids(hash)) {
      await this.#applyErasure({ hash, id })
      const frame = await this.#objects.get(nameOf({ hash, id }))
      if (frame) entries.push(ENTRY.decode(frame).fields.entry)
    }
    return entries.sort((a, b) => b.completed_at.localeCompare(a.completed_at))
  }

  /** Throws before the last piece if the answer is not the one that the entry describes. */
  async *body(entry: ArchiveEntry): AsyncGenerator<Buffer> {
    const { fields, payload } = ENTRY.decode(await this.#read(nameOf(entry)))
    let bytes = await unpack({ codec: fields.codec, data: payload })
    const sha256 = createHash('sha256').update(bytes)
    for (let index = 1; index <= fields.pieces; index++) {
      yield bytes
      const piece = PIECE.decode(await this.#read(`${nameOf(entry)}-${index}`))
      bytes = await unpack({ codec: piece.fields.codec, data: piece.payload })
      sha256.update(bytes)
    }
    if (sha256.digest('hex') !== entry.sha256) {
      throw new FormatError('The archived answer is damaged: its checksum does not match.')
    }
    yield bytes
  }

  /** Erases every entry of an operation. `coming` is the id of one more, which may still be on its way from the store. */
  async erase(hash: string, erasure: Erasure, coming: string | undefined): Promise<void> {
    const ids = await this.#ids(hash)
    for (const id of new Set(coming === undefined ? ids : [...ids, coming])) {
      await this.#objects.put(markOf({ hash, id }), ERASURE.encode({ erasure }))
      await this.#applyErasure({ hash, id })
    }
  }

  async #applyErasure(place: Place): Promise<void> {
    const mark = await this.#objects.get(markOf(place))
    if (!mark) return
    const name = nameOf(place)
    const frame = ERASURE.decode(mark).fields.erasure === 'redacted' ? await this.#objects.get(name) : undefined
    const entry = frame && ENTRY.decode(frame).fields.entry
    if (entry && entry.body !== 'redacted') await this.#write(withoutAnswer(entry), NOTHING, 0)
    const stays = [markOf(place), entry && name]
    const names = await this.#objects.list(place.hash)
    await this.#objects.remove(names.filter((each) => each.startsWith(name) && !stays.includes(each)))
  }

  #write(entry: ArchiveEntry, { codec, data }: Packed, pieces: number): Promise<void> {
    return this.#objects.put(nameOf(entry), ENTRY.encode({ entry, codec, pieces }, data))
  }

  async #read(name: string): Promise<Buffer> {
    const frame = await this.#objects.get(name)
    if (!frame) throw new FormatError(`The archived answer is damaged: its object ${name} is missing.`)
    return frame
  }

  /** The ids of the entries that have any object here other than an erasure mark. */
  async #ids(hash: string): Promise<string[]> {
    const places = (await this.#objects.list(hash)).flatMap((name) => {
      const id = name.slice(hash.length + 1).slice(0, STAMP_LENGTH)
      return name === markOf({ hash, id }) ? [] : id
    })
    return [...new Set(places)]
  }
}

type Place = Pick<ArchiveEntry, 'hash' | 'id'>

function nameOf({ hash, id }: Place): string {
  return `${hash}/${id}`
}

function markOf(place: Place): string {
  return `${nameOf(place)}-erased`
}
