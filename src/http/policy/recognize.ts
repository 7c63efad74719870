import { digest } from '../../engine/record/identity.js'
import { type Refusal, refuse } from '../../errors.js'
import { decodeSmall, inflateLarge, roomToInflate } from '../body/decoding.js'
import { type LargeBody, onThread } from '../body/examiner.js'
import { inspection } from '../body/inspection.js'
import { Content, decoderFor } from '../content.js'
import type { Inbound, PassThrough } from '../exchange.js'
import { isJsonType, mediaType } from '../headers.js'
import { JsonTooDeepError, MAX_JSON_DEPTH } from '../json/canonical.js'
import type { Route } from '../routes/route.js'
import { describeSource, type KeyRule, readKey, searchForKey } from './key-source.js'

export interface Protectable {
  readonly kind: 'protectable'
  /** `undefined` for a stock SDK's request, which is matched by its content. */
  readonly key: string | undefined
  readonly fingerprint: string
  /** The client's own bytes. The guard empties this and `content` once the app has them, unless the route needs them later. */
  body: Buffer
  content: Content
}

interface ReadRequest {
  readonly inbound: Inbound
  readonly route: Route
  readonly fromSdk: boolean
  readonly mustRead: boolean
  readonly body: Buffer
}

export type Recognized = Protectable | ({ readonly kind: 'keyless' } & PassThrough) | Refusal

/** A compressed body that inflates past its limit is searched for a key up to this many times that limit. */
const MAX_SEARCHED_LIMITS = 10
/** After these, a body has not been lost and can still be passed on. */
const UNREAD = new Set<string>(['body_too_large', 'request_timeout', 'overloaded'])
const KEYLESS = { kind: 'keyless', unprotected: true } as const

/**
 * Finds a request's key and fingerprint, and checks all that can be checked before a claim. A request that cannot have
 * a key is known at once, with its body unread.
 */
export function recognize(inbound: Inbound, route: Route, fromSdk: boolean): Recognized | Promise<Recognized> {
  const { headers } = inbound
  let keyInHeader = false
  let keyInBody = false
  for (const source of route.key.sources) {
    if (source.kind === 'header') keyInHeader ||= headers[source.name] !== undefined
    else keyInBody = true
  }
  const mustRead = keyInHeader || route.readsEveryBody
  if (route.requiresKey) return mustRead || keyInBody ? read(inbound, route, false, true) : keyMissing(route)
  const mayHaveKey = keyInBody && (route.readsAnyBody || isJsonType(mediaType(headers['content-type'])))
  return mustRead || mayHaveKey || fromSdk ? read(inbound, route, fromSdk, mustRead) : KEYLESS
}

/** Unless it `mustRead`, a body that cannot be examined is passed on, as long as no key turns up in it. */
async function read(inbound: Inbound, route: Route, fromSdk: boolean, mustRead: boolean): Promise<Recognized> {
  const body = await inbound.readBody(route.maxBodyBytes)
  if (!Buffer.isBuffer(body)) return mustRead || !UNREAD.has(body.code) ? body : passUnread(inbound, route, body)
  const decoding = decodeSmall(inbound, body, route.maxBodyBytes)
  const plain = decoding instanceof Promise ? await decoding : decoding
  const coded = !plain && decoderFor(inbound.headers['content-encoding']) !== undefined
  const refusal =
    (coded && (await roomToInflate(inbound, body, route.maxBodyBytes))) ||
    (route.authenticate && (await route.authenticate(inbound, body)))
  if (refusal) return refusal
  const request = { inbound, route, fromSdk, mustRead, body }
  if (plain) return examineAnyDepth(request, new Content(plain))
  return onThread(body, coded ? route.maxBodyBytes : body.length, (large) => examineLarge(request, large, coded))
}

async function examineLarge(request: ReadRequest, large: LargeBody, coded: boolean): Promise<Recognized> {
  const { inbound, route, body } = request
  if (coded) {
    const plain = await inflateLarge(inbound, body, large, route.maxBodyBytes)
    if (!Buffer.isBuffer(plain)) {
      const coding = inbound.headers['content-encoding'] ?? ''
      const search = { rule: route.key, coding, limitBytes: MAX_SEARCHED_LIMITS * route.maxBodyBytes }
      const refused = request.mustRead || (await large.examine((content) => hasCompressedKey(content, search)))
      return refused ? plain : { body, ...KEYLESS }
    }
  }
  return large.examine((content) => {
    const recognized = examineAnyDepth(request, content)
    if (recognized.kind !== 'protectable') return recognized
    // The claim needs these, and by then the thread will have gone on to another body.
    route.senderOf?.(inbound, content)
    route.readLabels?.(inbound, content)
    return recognized
  })
}

function examineAnyDepth(request: ReadRequest, content: Content): Recognized {
  try {
    return examine(request, content)
  } catch (error) {
    if (!(error instanceof JsonTooDeepError)) throw error
    if (!request.mustRead) return examineDeep(request, content)
    return refuse('body_invalid', { detail: `The JSON body is nested more than ${MAX_JSON_DEPTH} deep. Flatten it.` })
  }
}

function passUnread({ headers }: Inbound, route: Route, refusal: Refusal): Recognized {
  if (!route.readsAnyBody && !isJsonType(mediaType(headers['content-type']))) return KEYLESS
  const search = searchForKey(route.key)
  return {
    ...KEYLESS,
    findKey: (chunk: Buffer): Refusal | undefined => (search(chunk) === undefined ? undefined : refusal),
  }
}

const hasCompressedKey = inspection(
  'http/policy/recognize.js#hasCompressedKey',
  async (
    coded,
    { rule, coding, limitBytes }: { rule: KeyRule; coding: string; limitBytes: number },
  ): Promise<boolean> => {
    const search = searchForKey(rule)
    let bytes = 0
    try {
      for await (const chunk of decoderFor(coding, limitBytes)?.().end(coded.bytes) ?? []) {
        if (search(chunk) !== undefined) return true
        bytes += chunk.length
        if (bytes > limitBytes) break
      }
    } catch {
      // What does not decode is for the app to judge.
    }
    return false
  },
)

const keyAndDigest = inspection('http/policy/recognize.js#keyAndDigest', ({ bytes }, rule: KeyRule) => ({
  key: searchForKey(rule)(bytes),
  bytesDigest: digest(bytes),
}))

/** JSON that is too deep to put in canonical form is compared by the digest of its bytes. */
function examineDeep({ inbound, route, body }: ReadRequest, content: Content): Recognized {
  const { key, bytesDigest } = keyAndDigest(content, route.key)
  if (key === undefined) return { body, ...KEYLESS }
  const fingerprint = route.fingerprint?.(inbound, new Content(Buffer.from(bytesDigest))) ?? ''
  return { kind: 'protectable', key, fingerprint, body, content }
}

function examine({ inbound, route, fromSdk, body }: ReadRequest, content: Content): Recognized {
  if (route.exempts?.(inbound, content)) return { body, ...KEYLESS }
  const key = route.keyOf ? route.keyOf(inbound, content) : readKey(route.key, inbound, content, route.requiresKey)
  if (typeof key === 'object') return key
  if (key === undefined && route.requiresKey) return keyMissing(route)
  const invalid = route.validate?.(content)
  if (invalid) return invalid
  if (key === undefined && !fromSdk) return { body, ...KEYLESS }
  return { kind: 'protectable', key, fingerprint: route.fingerprint?.(inbound, content, key) ?? '', body, content }
}

function keyMissing(route: Route): Refusal {
  const where = route.key.sources.map(describeSource).join(route.key.combine === 'join' ? ' and ' : ' or ')
  return refuse('key_missing', {
    detail: `This route needs a key in ${where}. Send one UUID per operation, and repeat it on every retry.`,
  })
}
