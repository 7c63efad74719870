// etcd's key-value messages as its JSON gateway spells them: bytes in base64, 64-bit numbers as text.

import { AFTER_NAMES } from '../contract.js'

/** etcd's default for the comparisons, and for the operations on each branch, of one transaction. */
export const MAX_TXN_OPERATIONS = 128

// A reply leaves out every field that is empty, zero or false.
export interface KeyValue {
  readonly key: string
  readonly value?: string
  readonly mod_revision: string
}

export interface RangeReply {
  readonly kvs?: readonly KeyValue[]
  readonly more?: boolean
}

export interface TxnReply {
  readonly succeeded?: boolean
  readonly responses?: readonly { readonly response_range?: RangeReply }[]
}

export interface Txn {
  readonly compare?: readonly object[]
  readonly success: readonly object[]
  readonly failure?: readonly object[]
}

export function base64(data: string | Buffer): string {
  return (typeof data === 'string' ? Buffer.from(data) : data).toString('base64')
}

export function bytesOf(field: string | undefined): Buffer {
  return Buffer.from(field ?? '', 'base64')
}

/** The first key after all that start with `prefix`. */
export function endOf(prefix: string): string {
  return prefix + AFTER_NAMES
}

export function get(key: string, keysOnly = false): object {
  return { request_range: { key: base64(key), keys_only: keysOnly } }
}

export function put(key: string, value: string | Buffer, lease?: string): object {
  return { request_put: { key: base64(key), value: base64(value), lease } }
}

export function remove(key: string, end?: string): object {
  return { request_delete_range: { key: base64(key), range_end: end && base64(end) } }
}

/** Holds while the key was last written at `revision`, or, without one, while it is absent. */
export function unchanged(key: string, revision = '0'): object {
  return { key: base64(key), target: 'MOD', result: 'EQUAL', mod_revision: revision }
}

/** What each `get` of a transaction found. */
export function foundBy(reply: TxnReply): (KeyValue | undefined)[] {
  return (reply.responses ?? []).map((response) => response.response_range?.kvs?.[0])
}
