import { parse as parseForm } from 'node:querystring'
import { parseJson } from '../../base/json.js'
import type { Refusal } from '../../errors.js'
import { Content } from '../../http/content.js'
import type { Inbound } from '../../http/exchange.js'
import { mediaType } from '../../http/headers.js'
import { JsonTooDeepError, jsonAt } from '../../http/json/canonical.js'
import { type KeyRule, parseKeySource, readKey } from '../../http/policy/key-source.js'

/** Reads one value of a delivery, or gives `undefined` when the delivery does not have it. */
export type Field = (delivery: Delivery) => string | undefined

/** Only this many fields of a form are searched for an id. No provider sends nearly as many. */
const MAX_FORM_FIELDS = 10_000

/** A request to a webhook route. JSON pointers also reach a form's fields, and the JSON in its `payload` field. */
export class Delivery {
  readonly inbound: Inbound
  readonly content: Content
  #documents: readonly Content[] | undefined

  constructor(inbound: Inbound, content: Content) {
    this.inbound = inbound
    this.content = content
  }

  get isForm(): boolean {
    return mediaType(this.inbound.headers['content-type']) === 'application/x-www-form-urlencoded'
  }

  read(rule: KeyRule): string | undefined | Refusal {
    this.#documents ??= this.isForm ? documentsOfForm(this.content) : [this.content]
    for (const document of this.#documents) {
      const value = readKey(rule, this.inbound, document)
      if (value !== undefined) return value
    }
    return undefined
  }
}

/** An id made of all these sources, each `header:NAME` or `json:/POINTER`. */
export function idRule(sources: readonly string[]): KeyRule {
  return { sources: sources.map(parseKeySource), profile: 'provider', combine: 'join' }
}

/** A header or JSON field that is no id. A value that cannot be read counts as absent. */
export function field(source: string): Field {
  const rule = idRule([source])
  return (delivery) => {
    try {
      const value = delivery.read(rule)
      return typeof value === 'string' ? value : undefined
    } catch (error) {
      if (error instanceof JsonTooDeepError) return undefined
      throw error
    }
  }
}

function documentsOfForm(content: Content): Content[] {
  const { text = '' } = content
  // A body parser before a middleware has turned the form into JSON already.
  const fields = /^\s*[{[]/.test(text) ? text : JSON.stringify(parseForm(text, '&', '=', { maxKeys: MAX_FORM_FIELDS }))
  const payload = jsonAt(fields, ['payload'])
  const documents = payload?.startsWith('"') ? [fields, String(parseJson(payload) ?? '')] : [fields]
  return documents.map((document) => new Content(Buffer.from(document)))
}
