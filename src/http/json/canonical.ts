import { orderBy } from '../../base/order.js'
import { digest } from '../../engine/record/identity.js'
import { BACKSLASH, CLOSE_ARRAY, CLOSE_OBJECT, COLON, COMMA, OPEN_ARRAY, OPEN_OBJECT, QUOTE } from './syntax.js'

/** Far above any real document, far below the stack's limit. */
export const MAX_JSON_DEPTH = 1000

/** The text of a wider object is hashed piece by piece, or its millions of fragments would all stay alive. */
const MAX_UNFOLDED_MEMBERS = 1000
const FOLD_LENGTH = 16 * 1024
/** Past this many, short members are kept as their places in the text. Reading them again costs less than keeping them. */
const MAX_KEPT_MEMBERS = 16_000
const MAX_REREAD_LENGTH = 256

export class JsonTooDeepError extends Error {}
class NotJsonError extends Error {}

const NOT_JSON = new NotJsonError()
const LITERAL = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null/y

type Path = readonly string[]

interface Member {
  readonly name: string
  readonly value: string
}

/** Reads JSON as text. `JSON.parse` cannot serve: it rounds numbers, and 9007199254740993 is not ...992. */
class Reader {
  readonly #text: string
  /** Only `\u` and `\/` give a character two spellings. */
  readonly #respell: boolean
  #at = 0

  constructor(text: string) {
    this.#text = text
    this.#respell = text.includes('\\u') || text.includes('\\/')
    if (text.charCodeAt(0) === 0xfeff) this.#at = 1
  }

  document(): string {
    const value = this.#value(0)
    this.#peek()
    if (this.#at < this.#text.length) throw NOT_JSON
    return value
  }

  /** The value at each path. Of members with one name the last counts, as in `JSON.parse`. */
  find(paths: readonly Path[], depth: number = 0): Map<Path, string> {
    const found = new Map<Path, string>()
    const open = this.#peek()
    const deeper = paths.filter((path) => path.length > depth)
    if (deeper.length < paths.length || (open !== OPEN_OBJECT && open !== OPEN_ARRAY)) {
      const start = this.#at
      const value = this.#value(depth)
      for (const path of paths) if (path.length === depth) found.set(path, value)
      if (deeper.length === 0 || (open !== OPEN_OBJECT && open !== OPEN_ARRAY)) return found
      this.#at = start
    }
    const close = open === OPEN_OBJECT ? CLOSE_OBJECT : CLOSE_ARRAY
    const steps = deeper.map((path) => (open === OPEN_OBJECT ? JSON.stringify(path[depth]) : path[depth]))
    if (!this.#enter(close, depth)) return found
    let index = 0
    do {
      const name = open === OPEN_OBJECT ? this.#name() : String(index++)
      if (steps.includes(name)) {
        const through = deeper.filter((_, at) => steps[at] === name)
        for (const path of through) found.delete(path)
        for (const [path, value] of this.find(through, depth + 1)) found.set(path, value)
      } else this.#value(depth + 1)
    } while (this.#more(close))
    return found
  }

  #value(depth: number): string {
    const first = this.#peek()
    if (first === QUOTE) return this.#string()
    if (first === OPEN_OBJECT) return this.#object(depth)
    if (first === OPEN_ARRAY) return this.#array(depth)
    const start = this.#at
    LITERAL.lastIndex = start
    if (!LITERAL.test(this.#text)) throw NOT_JSON
    this.#at = LITERAL.lastIndex
    return this.#text.slice(start, this.#at)
  }

  // Joined with `+`, which does not copy: `join` would copy the inner text again at every level. A run of short items
  // is copied once, when it has grown long, so that its fragments do not all stay alive.
  #array(depth: number): string {
    if (!this.#enter(CLOSE_ARRAY, depth)) return '[]'
    let text = ''
    let run = ''
    do {
      const item = this.#value(depth + 1)
      const separator = text || run ? ',' : '['
      if (run.length + item.length < FOLD_LENGTH) run += separator + item
      else {
        text += item.length < FOLD_LENGTH ? [run, item].join(separator) : run + separator + item
        run = ''
      }
    } while (this.#more(CLOSE_ARRAY))
    return `${text}${run}]`
  }

  #object(depth: number): string {
    if (!this.#enter(CLOSE_OBJECT, depth)) return '{}'
    const members: (Member | number)[] = []
    do {
      const start = this.#at
      const member = this.#member(depth)
      members.push(members.length > MAX_KEPT_MEMBERS && this.#at - start <= MAX_REREAD_LENGTH ? start : member)
    } while (this.#more(CLOSE_OBJECT))
    const end = this.#at
    let text = ''
    let folded = ''
    for (const member of orderBy(members, this.#nameOf)) {
      const { name, value } = typeof member === 'number' ? this.#seek(member).#member(depth) : member
      text += `${text ? ',' : '{'}${name}:${value}`
      if (members.length <= MAX_UNFOLDED_MEMBERS || text.length < FOLD_LENGTH) continue
      folded += digest(text)
      text = ''
    }
    this.#at = end
    return `${folded && `#${folded}`}${text}}`
  }

  #member(depth: number): Member {
    return { name: this.#name(), value: this.#value(depth + 1) }
  }

  readonly #nameOf = (member: Member | number): string =>
    typeof member === 'number' ? this.#seek(member).#name() : member.name

  #seek(at: number): this {
    this.#at = at
    return this
  }

  #name(): string {
    if (this.#peek() !== QUOTE) throw NOT_JSON
    const name = this.#string()
    if (this.#peek() !== COLON) throw NOT_JSON
    this.#at++
    return name
  }

  #string(): string {
    const text = this.#text
    const start = this.#at
    let end = start
    let before: number
    do {
      end = text.indexOf('"', end + 1)
      if (end < 0) throw NOT_JSON
      for (before = end - 1; text.charCodeAt(before) === BACKSLASH; ) before--
    } while ((end - before) % 2 === 0)
    this.#at = end + 1
    const token = text.slice(start, end + 1)
    return this.#respell && token.includes('\\') ? JSON.stringify(JSON.parse(token)) : token
  }

  /** Steps into an array or object, and tells whether it has anything in it. */
  #enter(close: number, depth: number): boolean {
    if (depth >= MAX_JSON_DEPTH) throw new JsonTooDeepError()
    this.#at++
    if (this.#peek() !== close) return true
    this.#at++
    return false
  }

  #more(close: number): boolean {
    const next = this.#peek()
    if (next !== COMMA && next !== close) throw NOT_JSON
    this.#at++
    return next === COMMA
  }

  #peek(): number {
    let code = this.#text.charCodeAt(this.#at)
    while (code === 0x20 || code === 0x0a || code === 0x0d || code === 0x09) code = this.#text.charCodeAt(++this.#at)
    return code
  }
}

function unlessMalformed<Value>(read: () => Value): Value | undefined {
  try {
    return read()
  } catch (error) {
    if (error === NOT_JSON || error instanceof SyntaxError) return undefined
    throw error
  }
}

/** A text that depends on neither key order nor white space, with numbers as written. `undefined` if it is not JSON. */
export function canonicalJson(text: string): string | undefined {
  return unlessMalformed(() => new Reader(text).document())
}

/** The canonical text of the value at a path. */
export function jsonAt(text: string, path: Path): string | undefined {
  return jsonAtEach(text, [path])[0]
}

/** The same for several paths, in one pass over the text. */
export function jsonAtEach(text: string, paths: readonly Path[]): (string | undefined)[] {
  const found = unlessMalformed(() => new Reader(text).find(paths))
  return paths.map((path) => found?.get(path))
}

/** The steps of a JSON pointer such as `/message/messageId`. */
export function parsePointer(pointer: string): string[] {
  return pointer
    .split('/')
    .slice(1)
    .map((step) => step.replaceAll('~1', '/').replaceAll('~0', '~'))
}
