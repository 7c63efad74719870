import { readFile } from 'node:fs/promises'
import type { ErrorObject } from 'ajv'
import { memory } from '../../base/memory.js'
import { ConfigError, messageOf, type Refusal, refuse, type Violation } from '../../errors.js'
import { inspection } from '../body/inspection.js'
import type { Content } from '../content.js'
import { BACKSLASH, OPEN_ARRAY, OPEN_OBJECT, QUOTE } from '../json/syntax.js'

export type Validate = (content: Content) => Refusal | undefined

/** Finding every fault takes time and memory in proportion to the body, so a large one is told only its first. */
const MAX_BYTES_FOR_ALL_ERRORS = 64 * 1024
const MAX_VIOLATIONS = 20
/** What `JSON.parse` needs for an object or a list, which may take only two bytes of the body. */
const BYTES_PER_CONTAINER = 64

type ErrorsIn = (value: unknown) => ErrorObject[]

/** By the schema's JSON text. */
const compiled = new Map<string, { readonly first: ErrorsIn; readonly all: ErrorsIn }>()

async function compile(schemaText: string): Promise<void> {
  if (compiled.has(schemaText)) return
  const schema: { $schema?: string } = JSON.parse(schemaText)
  const Ajv = schema.$schema?.includes('2020-12')
    ? (await import('ajv/dist/2020.js')).Ajv2020
    : schema.$schema?.includes('2019-09')
      ? (await import('ajv/dist/2019.js')).Ajv2019
      : (await import('ajv')).Ajv
  const addFormats = (await import('ajv-formats')).default.default
  const checker = (allErrors: boolean): ErrorsIn => {
    const check = addFormats(new Ajv({ allErrors, strict: false, logger: false })).compile(schema)
    return (value: unknown): ErrorObject[] => (check(value) ? [] : (check.errors ?? []))
  }
  compiled.set(schemaText, { first: checker(false), all: checker(true) })
}

const checkSchema = inspection(
  'http/routes/schema.js#checkSchema',
  (content, { schemaText, maxContainers }: { schemaText: string; maxContainers: number }): Refusal | undefined => {
    if (content.bytes.length > maxContainers && containersIn(content.bytes) > maxContainers) {
      const detail = `The body has over ${maxContainers} objects and lists, too many to check within gateway.memory. Send a smaller one.`
      return refuse('body_too_large', { detail })
    }
    const checkers = compiled.get(schemaText)
    if (!checkers) throw new Error('The schema has not been compiled.')
    return validate(content, content.bytes.length > MAX_BYTES_FOR_ALL_ERRORS ? checkers.first : checkers.all)
  },
  ({ schemaText }) => compile(schemaText),
)

/** Compiles a JSON Schema (draft 7, 2019-09 or 2020-12), given as a file's path or as an object. */
export async function loadSchema(source: string | object): Promise<Validate> {
  try {
    const text = typeof source === 'string' ? new TextDecoder().decode(await readFile(source)) : JSON.stringify(source)
    await compile(text)
    return (content: Content): Refusal | undefined =>
      checkSchema(content, { schemaText: text, maxContainers: Math.floor(memory.totalBytes / BYTES_PER_CONTAINER) })
  } catch (error) {
    throw new ConfigError(
      `The schema ${typeof source === 'string' ? source : 'object'} cannot be used: ${messageOf(error)}`,
    )
  }
}

function containersIn(json: Buffer): number {
  let count = 0
  let inString = false
  for (let at = 0; at < json.length; at++) {
    const byte = json[at]
    if (byte === QUOTE) inString = !inString
    else if (byte === BACKSLASH) at++
    else if (!inString && (byte === OPEN_ARRAY || byte === OPEN_OBJECT)) count++
  }
  return count
}

function validate(content: Content, errorsIn: ErrorsIn): Refusal | undefined {
  let violations: Violation[]
  try {
    violations = errorsIn(JSON.parse(new TextDecoder().decode(content.bytes)))
      .slice(0, MAX_VIOLATIONS)
      .map(toViolation)
  } catch (error) {
    // The parser's message quotes the body, and this one is logged.
    violations = [{ pointer: '', message: error instanceof RangeError ? 'is nested too deeply' : 'must be JSON' }]
  }
  const [first] = violations
  if (!first) return undefined
  const detail = `The body${first.pointer && ` at ${first.pointer}`} ${first.message}. Correct it; the key has not been used.`
  return refuse('body_invalid', { detail, violations })
}

function toViolation({ instancePath, message = 'is not valid', params }: ErrorObject): Violation {
  const member: unknown = params.missingProperty ?? params.additionalProperty
  if (typeof member !== 'string') return { pointer: instancePath, message }
  const pointer = `${instancePath}/${member.replaceAll('~', '~0').replaceAll('/', '~1')}`
  return { pointer, message: params.missingProperty === undefined ? 'is not allowed' : 'is required' }
}
