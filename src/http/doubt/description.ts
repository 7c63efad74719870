import { type Description, describe } from '../../engine/record/description.js'
import { digest } from '../../engine/record/identity.js'
import { headerOf } from '../headers.js'
import type { RoutedRequest } from '../policy/attempt.js'

/** Below this length, one text is in another by chance. */
const MIN_OVERLAP = 12

/** What a record says of an HTTP request. `scoped` is true where its hash does not follow from its key alone. */
export function describeRequest({ route, inbound, request, caller }: RoutedRequest, scoped: boolean): Description {
  const { key, content } = request
  const requestId = headerOf(inbound.headers, 'x-request-id')
  const facts = {
    method: inbound.method,
    path: route.showPath(inbound.url),
    requestId: requestId && key && revealsKey(requestId, key) ? undefined : requestId,
    principal: caller.principal,
    labels: route.readLabels?.(inbound, content),
    keyDigest: scoped && key ? digest(key) : undefined,
  }
  return describe(facts, route.hasPublicKeys ? undefined : key)
}

/** Clients often send one value as both request id and key, and not always in the same spelling. */
function revealsKey(requestId: string, key: string): boolean {
  const [one, other] = [bare(requestId), bare(key)]
  return (
    one === other || (Math.min(one.length, other.length) >= MIN_OVERLAP && (one.includes(other) || other.includes(one)))
  )
}

/** An id without the hyphens and the letter case in which its spellings differ. */
export function bare(text: string): string {
  return text.replaceAll('-', '').toLowerCase()
}
