import { isObject, parseJson } from '../../base/json.js'
import { bytesAt, withMember } from './edit.js'
import { BOM } from './events.js'

export type Fields = Readonly<Record<string, unknown>>

/** The error codes of JSON-RPC 2.0. */
export const ERRORS = { parse: -32700, request: -32600, method: -32601, params: -32602, internal: -32603 } as const

const NO_FIELDS: Fields = Object.freeze({})

/** An object's members. Any other value has none. */
export function fieldsOf(value: unknown): Fields {
  return isObject(value) ? value : NO_FIELDS
}

export function withoutBom(sent: Buffer): Buffer {
  return sent[0] === BOM[0] && sent.subarray(0, BOM.length).equals(BOM) ? sent.subarray(BOM.length) : sent
}

/** One JSON-RPC message. `fields` is for reading; what is sent on is made from `bytes`, where no number is rounded. */
export class Message {
  readonly bytes: Buffer
  readonly fields: Fields

  private constructor(bytes: Buffer, fields: Fields) {
    this.bytes = bytes
    this.fields = fields
  }

  /** `undefined` for anything but a JSON object, and so for a batch. */
  static parse(sent: Buffer): Message | undefined {
    const bytes = withoutBom(sent)
    const fields = parseJson(bytes.toString())
    return isObject(fields) ? new Message(bytes, fields) : undefined
  }

  get method(): unknown {
    return this.fields.method
  }

  get params(): Fields {
    return fieldsOf(this.fields.params)
  }

  /** The id as JSON text. A notification has none. */
  get id(): string | undefined {
    return this.tokenAt(['id'])
  }

  get isResponse(): boolean {
    return this.fields.method === undefined && ('result' in this.fields || 'error' in this.fields)
  }

  /** The string or number at a path, as JSON text that is the same for equal values. */
  tokenAt(path: readonly string[]): string | undefined {
    const value = path.reduce<unknown>((parent, name) => fieldsOf(parent)[name], this.fields)
    if (typeof value === 'string' || Number.isSafeInteger(value)) return JSON.stringify(value)
    return typeof value === 'number' ? bytesAt(this.bytes, path)?.toString() : undefined
  }

  /** The bytes, with the JSON text `id` as the id. */
  withId(id: string): Buffer {
    return withMember(this.bytes, ['id'], id)
  }
}

/** Whether `echoed` answers to the id `sent`. A server written in JavaScript rounds a long number. */
export function isEchoOf(echoed: string | undefined, sent: string): boolean {
  return echoed === sent || Number(echoed) === Number(sent)
}

/** `id` and `result` are JSON text. */
export function resultResponse(id: string, result: string): Buffer {
  return Buffer.from(`{"jsonrpc":"2.0","id":${id},"result":${result}}`)
}

/** `id` is JSON text. */
export function errorResponse(id: string, code: number, message: string): Buffer {
  return Buffer.from(`{"jsonrpc":"2.0","id":${id},"error":${JSON.stringify({ code, message })}}`)
}
