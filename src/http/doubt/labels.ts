import { unescape as decodePercent } from 'node:querystring'
import { z } from 'zod'
import { parseJson } from '../../base/json.js'
import { scalar } from '../../base/settings.js'
import { LABEL_NAME, LABEL_NAME_RULE, MAX_LABELS } from '../../engine/record/description.js'
import type { Content } from '../content.js'
import type { Inbound } from '../exchange.js'
import { headerOf } from '../headers.js'
import { JsonTooDeepError } from '../json/canonical.js'
import { roleOfHeader } from '../policy/identity/names.js'
import { fieldsAt, type KeySource, parseKeySource } from '../policy/key-source.js'
import { parameterIn, segmentsOf } from '../routes/path.js'
import { segmentsIn } from './shown-path.js'

/** Gives the names and values in turn. A label that the request does not have is left out. */
export type ReadLabels = (inbound: Inbound, content: Content) => string[]

type LabelSource = KeySource | { readonly kind: 'path'; readonly name: string; readonly at: number }

const CREDENTIAL_FIELD = /(password|passphrase|secret|(api|private)[_-]?key|(access|refresh|auth|id)[_-]?token|jwt)$/i

const labelSource = scalar('json:/POINTER, header:NAME or path:PARAMETER', (text) =>
  /^(json:\s*\/.*|header:\s*[\w.-]+|path:\s*\w+)$/.test(text) ? text : undefined,
)

/** A route's `labels` setting: where the value of each label is. */
export const labelSettings = z
  .record(z.string().regex(LABEL_NAME), labelSource, {
    error: ({ code }): string =>
      code === 'invalid_key'
        ? `is not a label's name, which has ${LABEL_NAME_RULE}`
        : 'must be a group such as { customer: "json:/customer" }',
  })
  .refine((labels) => Object.keys(labels).length <= MAX_LABELS, { error: `may have ${MAX_LABELS} labels at most` })

/** Why a label may not read `text` on a route with this pattern and these key sources, if it may not. */
export function labelProblem(text: string, pattern: string, keySources: readonly string[]): string | undefined {
  const source = sourceOf(text, pattern)
  const credential = 'reads a credential, and labels are stored as they are. Name the caller with a principal'
  if (source.kind === 'path') {
    if (source.at < 0) return `names no parameter of the route's match. Write it there as :${source.name}`
    return CREDENTIAL_FIELD.test(source.name) || /token$/i.test(source.name) ? credential : undefined
  }
  const readsKey = ['header', ...keySources].some(
    (key) => JSON.stringify(parseKeySource(key)) === JSON.stringify(source),
  )
  if (readsKey)
    return 'reads the idempotency key, which is never stored. Every operation can be found by its key already'
  return (source.kind === 'header' ? isCredentialHeader(source.name) : CREDENTIAL_FIELD.test(source.field))
    ? credential
    : undefined
}

/** Whether a header, by its name in lower case, holds something that proves who sent a request. */
export function isCredentialHeader(name: string): boolean {
  const role = roleOfHeader(name)
  if (role === 'none') return /^cookie2?$|authorization|token$|signature|hmac/.test(name)
  return role !== 'user' && role !== 'scope'
}

/** The body is read once, however many labels are in it. */
export function labelReader(labels: Readonly<Record<string, string>>, pattern: string): ReadLabels | undefined {
  const sources = Object.entries(labels).map(([name, text]) => [name, sourceOf(text, pattern)] as const)
  if (sources.length === 0) return undefined
  const pointers = sources.flatMap(([, source]) => (source.kind === 'json' ? [source.path] : []))
  return ({ headers, url }: Inbound, content: Content): string[] => {
    const fields = pointers.length > 0 ? fieldsIn(content, pointers) : []
    return sources.flatMap(([name, source]) => {
      let value: string | undefined
      if (source.kind === 'json') value = textOf(fields[pointers.indexOf(source.path)])
      else if (source.kind === 'header') value = headerOf(headers, source.name)
      else value = decodePercent(segmentsIn(url)[source.at] ?? '')
      return value ? [name, value] : []
    })
  }
}

function sourceOf(text: string, pattern: string): LabelSource {
  if (!text.startsWith('path:')) return parseKeySource(text)
  const name = text.slice('path:'.length).trim()
  return { kind: 'path', name, at: segmentsOf(pattern).map(parameterIn).indexOf(name) }
}

function fieldsIn(content: Content, pointers: readonly (readonly string[])[]): (string | undefined)[] {
  try {
    return fieldsAt(content, pointers)
  } catch (error) {
    if (error instanceof JsonTooDeepError) return []
    throw error
  }
}

/** A string's content, or a number or a boolean as it is written. An object or a list could hold the whole body. */
function textOf(json: string | undefined): string | undefined {
  if (json === undefined || /^[{[n#]/.test(json)) return undefined
  return json.startsWith('"') ? (parseJson(json) as string | undefined) : json
}
