import { parseJson } from '../../base/json.js'
import { type Scalar, scalar } from '../../base/settings.js'
import { type KeyProfile, parseKey } from '../../engine/record/key.js'
import { type Refusal, refuse } from '../../errors.js'
import { inspection } from '../body/inspection.js'
import type { Content } from '../content.js'
import type { Inbound } from '../exchange.js'
import { headerOf } from '../headers.js'
import { jsonAtEach, parsePointer } from '../json/canonical.js'
import { JsonFieldSearch } from '../json/search.js'

export type KeySource =
  | { readonly kind: 'header'; readonly name: string }
  | { readonly kind: 'json'; readonly path: readonly string[]; readonly field: string }

export interface KeyRule {
  readonly sources: readonly KeySource[]
  readonly profile: KeyProfile
  /** With several sources: those present must `agree`, the `first` present counts, or all are needed and `join`. */
  readonly combine: 'agree' | 'first' | 'join'
}

export const keySourceText: Scalar<string> = scalar('header, header:NAME or json:/POINTER', (text) =>
  /^(header(:\s*[\w.-]+)?|json:\s*\/.*)$/.test(text) ? text : undefined,
)

export function parseKeySource(text: string): KeySource {
  const argument = text.slice(text.indexOf(':') + 1).trim()
  if (text.startsWith('header'))
    return { kind: 'header', name: text === 'header' ? 'idempotency-key' : argument.toLowerCase() }
  const path = parsePointer(argument)
  return { kind: 'json', path, field: path.at(-1) ?? '' }
}

export function describeSource(source: KeySource): string {
  return source.kind === 'header' ? `the ${source.name} header` : `the JSON field /${source.path.join('/')}`
}

/**
 * The request's key, or `undefined` when it has none. A JSON field that holds no valid key may be the app's own, so it
 * is refused only when a key is `required` and the request has no other.
 */
export function readKey(
  rule: KeyRule,
  inbound: Inbound,
  content: Content,
  required: boolean = true,
): string | undefined | Refusal {
  const keys: string[] = []
  let invalid: Refusal | undefined
  for (const source of rule.sources) {
    const raw = source.kind === 'header' ? fromHeader(source.name, inbound) : fromJson(source, content)
    // Provider ids come from protocols that take an empty one for none.
    if (raw === undefined || (rule.profile === 'provider' && typeof raw === 'string' && !raw.trim())) {
      if (rule.combine === 'join') return undefined
      continue
    }
    const key = typeof raw === 'string' ? parseKey(raw, rule.profile) : raw
    if (typeof key !== 'string' && source.kind === 'json' && rule.profile !== 'provider' && rule.combine !== 'join') {
      invalid = key
      continue
    }
    if (typeof key !== 'string' || rule.combine === 'first') return key
    if (rule.combine === 'agree' && keys.length > 0 && keys[0] !== key) {
      const detail = `The keys in ${rule.sources.map(describeSource).join(' and ')} differ. Send one key.`
      return refuse('key_invalid', { detail })
    }
    keys.push(key)
  }
  if (keys.length === 0) return required ? invalid : undefined
  return rule.combine === 'join' && keys.length > 1 ? JSON.stringify(keys) : keys[0]
}

/** Looks for a valid key in a JSON body that is too large or too deep to read whole. Give it each chunk in turn. */
export function searchForKey({ sources, profile }: KeyRule): (chunk: Buffer) => string | undefined {
  const searches = sources.flatMap((source) => (source.kind === 'json' ? new JsonFieldSearch(source.path) : []))
  return (chunk: Buffer): string | undefined =>
    searches
      .flatMap((search) => search.push(chunk))
      .flatMap((json) => keyTextOf(json) ?? [])
      .map((text) => parseKey(text, profile))
      .find((key) => typeof key === 'string')
}

function fromHeader(name: string, inbound: Inbound): string | undefined | Refusal {
  const value = headerOf(inbound.headers, name)
  if (!value?.includes(',') || !inbound.isRepeated(name)) return value
  return refuse('key_invalid', { detail: `The ${name} header is repeated. Send it once.` })
}

/** The canonical text of a JSON body's value at each path. Throws a `JsonTooDeepError`. */
export const fieldsAt: (content: Content, paths: readonly (readonly string[])[]) => (string | undefined)[] = inspection(
  'http/policy/key-source.js#fieldsAt',
  ({ text = '' }, paths) => (paths.some((path) => mayHave(text, path.at(-1) ?? '')) ? jsonAtEach(text, paths) : []),
)

/** Most bodies do not have the field, and a search is far cheaper than a parse. */
function mayHave(text: string, field: string): boolean {
  return text.includes(field) || text.includes('\\u00') || /^\d+$|[^\w]/.test(field)
}

function fromJson(source: KeySource & { kind: 'json' }, content: Content): string | undefined | Refusal {
  const [value] = fieldsAt(content, [source.path])
  if (value === undefined || value === 'null') return undefined
  const detail = `The key in ${describeSource(source)} must be a string or a number.`
  return keyTextOf(value) ?? refuse('key_invalid', { detail })
}

/** A JSON string's content, or a number as it is written. */
function keyTextOf(json: string): string | undefined {
  if (/^-?\d/.test(json)) return json
  // A string with a raw control character in it does not parse, and so is no key either.
  return json.startsWith('"') ? (parseJson(json) as string | undefined) : undefined
}
