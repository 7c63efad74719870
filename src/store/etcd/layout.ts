import { checkFormat, FormatError } from '../../errors.js'
import type { Head } from '../contract.js'
import { bytesOf, type KeyValue } from './kv.js'

export const FORMAT = 1
/** Times in keys have a fixed width, so that they sort. It holds every safe integer. */
const TIME_DIGITS = 16

/** What a head holds besides its value. Times are by the server's clock. */
export interface Header {
  readonly stamp: string
  readonly writtenAt: number
  /** From then on the record is absent, whether or not its keys are still there. */
  readonly expiresAt: number
  /** Names the record's parts. A record that starts afresh gets a new one, so old parts never resurface. */
  readonly partSet?: string | undefined
  readonly due?: { readonly list: string; readonly at: number } | undefined
}

export interface Stored extends Header {
  readonly value: Buffer
  /** etcd's revision of the head, which guards every write to the record. */
  readonly revision: string
}

/** Where a namespace keeps what. No name holds a space, so a space ends one. */
export class Keys {
  readonly format: string
  readonly #root: string

  constructor(namespace: string) {
    this.#root = `onceward/${namespace}/`
    this.format = `${this.#root}format`
  }

  head(id: string): string {
    return `${this.#root}head/${id}`
  }

  part(partSet: string, name: string): string {
    return `${this.#root}part/${partSet} ${name}`
  }

  /** An entry of a due list. Its value is when the record expires. */
  due(list: string, at: number, id = ''): string {
    return `${this.#root}due/${list} ${sortable(at)} ${id}`
  }

  /** An entry of the list that the sweep works through. Every record with parts has one. */
  expiry(at: number, id = ''): string {
    return `${this.#root}expiry/${sortable(at)} ${id}`
  }

  idOfHead({ key }: KeyValue): string {
    return atob(key).slice(this.head('').length)
  }

  idOfEntry({ key }: KeyValue): string {
    return atob(key).split(' ').at(-1) as string
  }
}

function sortable(time: number): string {
  return String(time).padStart(TIME_DIGITS, '0')
}

/** One line of JSON, then the value. */
export function encodeHead(header: Header, value: Buffer): Buffer {
  return Buffer.concat([Buffer.from(`${JSON.stringify({ format: FORMAT, ...header })}\n`), value])
}

export function decodeHead(pair: KeyValue): Stored {
  const what = `the etcd key ${atob(pair.key)}`
  const bytes = bytesOf(pair.value)
  const end = bytes.indexOf('\n')
  const header = parseHeader(bytes.toString('utf8', 0, Math.max(0, end)))
  checkFormat(what, header?.format ?? 0, FORMAT)
  if (typeof header?.stamp !== 'string' || !Number.isFinite(header.writtenAt + header.expiresAt)) {
    throw new FormatError(`${what} is damaged`)
  }
  return { ...header, value: bytes.subarray(end + 1), revision: pair.mod_revision }
}

function parseHeader(line: string): (Header & { readonly format: number }) | undefined {
  try {
    return JSON.parse(line)
  } catch {
    return undefined
  }
}

export function isLive(stored: Stored | undefined, now: number): stored is Stored {
  return stored !== undefined && stored.expiresAt > now
}

export function headOf(stored: Stored | undefined, now: number): Head | undefined {
  if (!isLive(stored, now)) return undefined
  return { stamp: stored.stamp, value: stored.value, ageMs: Math.max(0, now - stored.writtenAt) }
}
