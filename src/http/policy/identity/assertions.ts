import { parseJson } from '../../../base/json.js'
import { cachedByName, roleByShape } from './names.js'

/** The claims that say whose assertion it is, and those that say where that name holds. */
const roleOfClaim = cachedByName((name: string) =>
  name === 'iss' ? 'scope' : name === 'common_name' ? 'user' : roleByShape(name.toLowerCase().replace(/[_.:/]/g, '-')),
)

/**
 * The part of an assertion that stays the same when an edge writes it anew: who it is about, without its times and its
 * signature. `undefined` if that cannot be told.
 */
export function subjectOf(header: string, value: string): string | undefined {
  if (header.startsWith('signature')) return value.match(/keyid="[^"]*"/gi)?.join() ?? ''
  // The pods of one workload have certificates of their own, which a mesh renews, and one SPIFFE id.
  if (header === 'x-forwarded-client-cert') return value.match(/(?<=^|[;,])URI="?spiffe:[^;,]*/g)?.join() ?? value
  const claims = Object.entries(claimsIn(value))
  if (!claims.some(([name]) => roleOfClaim(name) === 'user')) return undefined
  const stable = claims.filter(([name]) => roleOfClaim(name) === 'user' || roleOfClaim(name) === 'scope')
  return JSON.stringify(stable.sort(([one], [other]) => (one < other ? -1 : 1)))
}

/** Reads a JWT's payload, a JSON object in base64, or a plain one. */
function claimsIn(value: string): object {
  const json = value.startsWith('{') ? value : Buffer.from(value.split('.', 2)[1] ?? value, 'base64').toString()
  return Object(parseJson(json))
}
