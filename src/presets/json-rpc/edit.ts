// Reads and changes members of JSON in its bytes, so that all else stays as it was written: `JSON.parse` would round
// numbers. The bytes must be well-formed JSON.

import {
  CLOSE_ARRAY,
  CLOSE_OBJECT,
  COMMA,
  endOfString,
  OPEN_ARRAY,
  OPEN_OBJECT,
  QUOTE,
  SPACE,
} from '../../http/json/syntax.js'

/** Where a value starts, and where the next byte after it is. */
export type Span = readonly [start: number, end: number]

interface Member {
  readonly name: string
  /** Where its name starts. */
  readonly start: number
  readonly value: Span
}

export function isObjectAt(json: Buffer, start: number): boolean {
  return json[skipSpace(json, start)] === OPEN_OBJECT
}

/** The members of the object at `start`, one at a time, since there may be millions. Another value has none. */
export function* membersAt(json: Buffer, start: number): Generator<Member> {
  if (!isObjectAt(json, start)) return
  for (let at = skipSpace(json, skipSpace(json, start) + 1); json[at] === QUOTE; ) {
    const nameEnd = endOfString(json, at)
    const valueStart = skipSpace(json, skipSpace(json, nameEnd) + 1)
    const valueEnd = endOfValue(json, valueStart)
    yield { name: JSON.parse(json.toString('utf8', at, nameEnd)), start: at, value: [valueStart, valueEnd] }
    at = skipSpace(json, valueEnd)
    if (json[at] === COMMA) at = skipSpace(json, at + 1)
  }
}

/** An object without the members of these names. */
export function withoutMembers(object: Buffer, names: readonly string[]): Buffer {
  const runs: [start: number, end: number][] = []
  let run: [number, number] | undefined
  for (const { name, start, value } of membersAt(object, 0)) {
    if (names.includes(name)) run = undefined
    else if (run) run[1] = value[1]
    else {
      run = [start, value[1]]
      runs.push(run)
    }
  }
  const kept = runs.flatMap((each) => [Buffer.of(COMMA), object.subarray(...each)]).slice(1)
  return Buffer.concat([Buffer.of(OPEN_OBJECT), ...kept, Buffer.of(CLOSE_OBJECT)])
}

/** The bytes of the value at a path of member names. */
export function bytesAt(json: Buffer, path: readonly string[]): Buffer | undefined {
  const span = spanAt(json, path)
  return span && json.subarray(...span)
}

/** Sets the member at a path to the JSON text `value`. What is missing or no object on the way becomes an object. */
export function withMember(json: Buffer, path: readonly string[], value: string): Buffer {
  let span: Span = [skipSpace(json, 0), json.length]
  for (const [depth, name] of path.entries()) {
    const found = valueNamed(json, span, name)
    if (!found) {
      const nested = path.slice(depth).reduceRight((inner, each) => `{${JSON.stringify(each)}:${inner}}`, value)
      if (!isObjectAt(json, span[0])) return spliced(json, span, nested)
      const isEmpty = json[skipSpace(json, span[0] + 1)] === CLOSE_OBJECT
      return spliced(json, [span[0] + 1, span[0] + 1], nested.slice(1, -1) + (isEmpty ? '' : ','))
    }
    span = found
  }
  return spliced(json, span, value)
}

/** Appends the JSON text `item` to the array at a path, if there is one. */
export function withItem(json: Buffer, path: readonly string[], item: string): Buffer {
  const span = spanAt(json, path)
  if (!span || json[span[0]] !== OPEN_ARRAY) return json
  const close = span[1] - 1
  return spliced(json, [close, close], skipSpace(json, span[0] + 1) === close ? item : `,${item}`)
}

function spanAt(json: Buffer, path: readonly string[]): Span | undefined {
  return path.reduce<Span | undefined>((span, name) => span && valueNamed(json, span, name), [0, json.length])
}

/** Of two members with one name the last counts. */
function valueNamed(json: Buffer, [start]: Span, name: string): Span | undefined {
  let found: Span | undefined
  for (const member of membersAt(json, start)) if (member.name === name) found = member.value
  return found
}

function spliced(json: Buffer, [start, end]: Span, text: string): Buffer {
  return Buffer.concat([json.subarray(0, start), Buffer.from(text), json.subarray(end)])
}

function skipSpace(json: Buffer, start: number): number {
  let at = start
  while (at < json.length && (json[at] as number) <= SPACE) at++
  return at
}

function endOfValue(json: Buffer, start: number): number {
  let depth = 0
  let at = start
  while (at < json.length) {
    const byte = json[at] as number
    const closes = byte === CLOSE_ARRAY || byte === CLOSE_OBJECT
    if (depth === 0 && (closes || byte === COMMA || byte <= SPACE)) break
    if (closes) depth--
    else if (byte === OPEN_ARRAY || byte === OPEN_OBJECT) depth++
    at = byte === QUOTE ? endOfString(json, at) : at + 1
  }
  return at
}
