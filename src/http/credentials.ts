import type { IncomingHttpHeaders } from 'node:http'
import { LRUCache } from 'lru-cache'
import { headerOf } from './headers.js'

// By shape and not by list: a credential that went unnoticed would let one user read another's answer.
const CREDENTIAL =
  /(^|[-_])(authorization|auth|api[-_]?key|(access|subscription|consumer|client|app|functions)[-_]key|token|secret|password|jwt|credentials?|session|session[-_]id)$|(forwarded|remote|auth-request|user|claim)-(user|username|email|login)$|^(stripe-(account|context)|openai-(organization|project))$/
// These change between the attempts of one caller, and prove nothing alone.
const PER_ATTEMPT = /[cx]srf|^proxy-|idempotency|(page|continuation|next)-token/

const verdicts = new LRUCache<string, boolean>({ max: 1000 })

export function isCredentialHeader(name: string): boolean {
  let verdict = verdicts.get(name)
  if (verdict === undefined) {
    verdict = CREDENTIAL.test(name) && !PER_ATTEMPT.test(name)
    verdicts.set(name, verdict)
  }
  return verdict
}

/** Whatever in a request says who sends it, as one string. `names` replaces the usual headers. */
export function credentialsOf(headers: IncomingHttpHeaders, names: readonly string[] | undefined): string {
  const found = names ?? Object.keys(headers).filter(isCredentialHeader).sort()
  // Cookies change for reasons of their own, so they count only when nothing else says who the caller is.
  if (!names && found.length === 0) return `cookie:${headers.cookie ?? ''}`
  let credentials = ''
  for (const name of found) credentials += `${name}:${headerOf(headers, name) ?? ''}\n`
  return credentials
}
