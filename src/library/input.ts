/// <reference lib="es2024.string" />
import { hash } from 'node:crypto'
import { types } from 'node:util'
import { OncewardError, refuse } from '../errors.js'
import { digest } from '../operations/identity.js'

const MAX_INPUT_DEPTH = 256
/** One object that is referred to many times counts each time, so a small input can be very many values. */
const MAX_INPUT_VALUES = 5_000_000

/**
 * What makes two inputs the same. The order of keys, and of a Map or a Set, does not count; types do. Records keep
 * the result, so a change to this encoding turns every retry across an upgrade into a mismatch.
 * Throws `body_invalid` for what cannot be compared.
 */
export function fingerprintOf(input: unknown): string {
  return digest(new Canonical().of(input, 0))
}

/** Also true of an object from another realm, as under Jest. */
export function isPlainObject(value: object): value is Record<string, unknown> {
  const prototype: object | null = Object.getPrototypeOf(value)
  return prototype === Object.prototype || prototype === null || Object.getPrototypeOf(prototype) === null
}

export function kindOf(value: unknown): string {
  return typeof value === 'object' ? `an instance of ${value?.constructor?.name || 'a class'}` : `a ${typeof value}`
}

class Canonical {
  #values = 0

  of(value: unknown, depth: number): string {
    if (++this.#values > MAX_INPUT_VALUES) throw invalid(`has more than ${MAX_INPUT_VALUES} values`)
    switch (typeof value) {
      case 'string':
        return quoted(value)
      case 'number':
        return Object.is(value, -0) ? '-0' : String(value)
      case 'bigint':
        return `${value}n`
      case 'boolean':
      case 'undefined':
        return String(value)
      case 'object':
        return value === null ? 'null' : this.#object(value, depth + 1)
      default:
        throw invalid(`holds ${kindOf(value)}`)
    }
  }

  #object(value: object, depth: number): string {
    if (depth > MAX_INPUT_DEPTH) throw invalid(`is circular, or nested more than ${MAX_INPUT_DEPTH} deep`)
    let text = ''
    if (Array.isArray(value)) {
      for (const item of value) text += `${this.of(item, depth)},`
      return `[${text}]`
    }
    if (!isPlainObject(value)) return this.#instance(value, depth)
    for (const key of Object.keys(value).sort()) text += `${quoted(key)}:${this.of(value[key], depth)},`
    return `{${text}}`
  }

  #instance(value: object, depth: number): string {
    const sorted = (items: Iterable<unknown>): string[] => Array.from(items, (item) => this.of(item, depth)).sort()
    if (types.isDate(value)) return `Date(${value.getTime()})`
    if (types.isMap(value)) return `Map(${sorted(value)})`
    if (types.isSet(value)) return `Set(${sorted(value)})`
    if (types.isArrayBuffer(value)) return `ArrayBuffer(${hash('sha256', new Uint8Array(value))})`
    if (types.isTypedArray(value)) return `${value[Symbol.toStringTag]}(${hash('sha256', value)})`
    // The class's name is left out: a minifier may change it between two deploys.
    if ('toJSON' in value && typeof value.toJSON === 'function') return `toJSON(${this.of(value.toJSON(), depth)})`
    // Its state may be in private fields, where two different inputs would look the same.
    throw invalid(`holds ${kindOf(value)}, which has no toJSON`)
  }
}

/** A length is far cheaper than escaping. Lone surrogates need the escapes: they would all hash as U+FFFD. */
function quoted(text: string): string {
  return text.isWellFormed() ? `'${text.length}'${text}` : JSON.stringify(text)
}

function invalid(why: string): OncewardError {
  const detail = `The input ${why}, so it cannot be compared. Pass plain data; the key has not been used.`
  return new OncewardError(refuse('body_invalid', { detail }))
}
