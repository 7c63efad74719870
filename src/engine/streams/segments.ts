import { crc32 } from 'node:zlib'
import { DAY_MS } from '../../base/units.js'
import { FormatError } from '../../errors.js'
import type { Head, Part } from '../../store/contract.js'
import { Format } from '../../store/format.js'
import type { ObjectStore } from '../../store/objects/objects.js'
import { type Edit, type Records, removal } from '../../store/records.js'
import { type Codec, pack, SEGMENT_BYTES, unpack } from '../record/pack.js'
import { SharedSegments } from './shared-segments.js'

const PREFIX = 's:'
const OBJECTS_LIST = 'objects'
/** The index of an expired answer must outlive a stopped fleet, or its objects would stay for ever. */
const INDEX_MARGIN_MS = 90 * DAY_MS
const SWEEP_BATCH = 20
/** What a reader holds while its client is stalled. */
const PIECE_BYTES = 128 * 1024

interface Index {
  /** How many segments may be in object storage. */
  readonly objects: number
}

const INDEX = new Format<Index>('The index of a large answer', 1)
const SEGMENT = new Format<[Codec, crc: number]>('A segment of a large answer', 1)

/** Names the segments of one owner's answer, so that a superseded owner cannot write over its successor's. */
export function answerName(hash: string, owner: string): string {
  return `${hash}/${owner}`
}

/** Answers too long for their record: in object storage if there is one, else as parts of a record of their own. */
export class Segments {
  readonly #records: Records
  readonly #objects: ObjectStore | undefined
  readonly #shared = new SharedSegments((answer, index) => this.#load(answer, index))

  constructor(records: Records, objects: ObjectStore | undefined) {
    this.#records = records
    this.#objects = objects
  }

  /** Resolves to the bytes that the segment takes in storage. */
  async save(answer: string, index: number, bytes: Buffer, ttlMs: number): Promise<number> {
    const { codec, data } = await pack(bytes)
    const value = SEGMENT.encode([codec, crc32(data)], data)
    const objects = this.#objects
    // The index is written first: an object that no index knows of would never be removed.
    await this.#records.update(PREFIX + answer, (head) =>
      objects
        ? indexEdit(Math.max(objectCount(head), index + 1), ttlMs)
        : indexEdit(objectCount(head), ttlMs, [{ name: String(index), value }]),
    )
    await objects?.put(`${answer}/${index}`, value)
    return value.length
  }

  /** An answer's bytes from the offset `from` up to `to`, which is the end of a segment. */
  async *read(answer: string, from: number, to: number, pieceBytes: number = PIECE_BYTES): AsyncGenerator<Buffer> {
    for (let at = from; at < to; ) {
      const index = Math.floor(at / SEGMENT_BYTES)
      for await (const piece of this.#shared.read(answer, index, at % SEGMENT_BYTES, pieceBytes)) {
        at += piece.length
        yield piece
      }
      if (at < Math.min(to, (index + 1) * SEGMENT_BYTES))
        throw new FormatError(`Segment ${index} of the stored answer is too short.`)
    }
  }

  async #load(answer: string, index: number): Promise<Buffer> {
    const found = await this.#records.read(PREFIX + answer, [String(index)])
    let value = found?.parts[0]
    if (!value && index < objectCount(found)) {
      if (!this.#objects) throw new Error('this answer is in object storage, and none is configured here')
      value = await this.#objects.get(`${answer}/${index}`)
    }
    if (!value) throw new FormatError(`Segment ${index} of the stored answer is missing.`)
    const { fields, payload } = SEGMENT.decode(value)
    if (crc32(payload) !== fields[1]) throw new FormatError(`Segment ${index} of the stored answer is damaged.`)
    return unpack({ codec: fields[0], data: payload })
  }

  async expireIn(answer: string, ttlMs: number): Promise<void> {
    await this.#records.update(PREFIX + answer, (head) => head && indexEdit(objectCount(head), ttlMs))
  }

  /** Without access to the objects, leaves them due for the next sweep of an instance that has. */
  async remove(answer: string): Promise<void> {
    const count = objectCount(await this.#records.read(PREFIX + answer))
    if (count > 0) {
      await this.expireIn(answer, 1)
      if (!this.#objects) return
      await this.#objects.remove(Array.from({ length: count }, (_, index) => `${answer}/${index}`))
    }
    await this.#records.update(PREFIX + answer, (head) => head && removal(OBJECTS_LIST))
  }

  /** Removes the objects of some expired answers. Resolves to true when more are waiting. */
  async sweep(): Promise<boolean> {
    if (!this.#objects) return false
    const ids = await this.#records.store.due(OBJECTS_LIST, SWEEP_BATCH)
    await Promise.all(ids.map((id) => this.remove(id.slice(PREFIX.length))))
    return ids.length === SWEEP_BATCH
  }
}

function objectCount(head: Head | undefined): number {
  return head ? INDEX.decode(head.value).fields.objects : 0
}

function indexEdit(objects: number, ttlMs: number, put?: readonly Part[]): Edit {
  const value = INDEX.encode({ objects })
  if (objects === 0) return { value, put, ttlMs, list: OBJECTS_LIST }
  return { value, put, ttlMs: ttlMs + INDEX_MARGIN_MS, list: OBJECTS_LIST, dueInMs: ttlMs }
}
