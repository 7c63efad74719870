import { unescape as decodePercent } from 'node:querystring'
import { anyOf } from '../policy/identity/names.js'
import { concretePath, parameterIn, pathOf, segmentsOf } from '../routes/path.js'

// A record keeps its request's path, so that people can tell which order it was about. Some paths hold a credential.
// Where a segment could be either, it is hidden: a label can still name it.

const HIDDEN = '[hidden]'
/** A record keeps less than this of a path, so the rest is not examined. */
const MAX_SEGMENTS = 128
const MAX_SEGMENT_LENGTH = 128
/** Random text that is shorter than this is taken for an id. */
const MIN_TOKEN_LENGTH = 16

const WORD = /^(?:[a-z]{1,15}|v\d+)$/
const ONLY_WORDS = /^(?:\/(?:[a-z]{1,15}|v\d+))+$/
/** A parameter with such a name is a credential, and so is the segment after such a word. */
const SECRET_NAME = new RegExp(
  `${anyOf(`token secret password key sig signature jwt auth otp code ticket credential reset verify verification confirm
    activate invite invitation magic magic-link unsubscribe signed login`)}s?$`,
  'i',
)
const ID_NAME = /(?:^id|_id|Id|ID)$/
/** Whoever knows the rest of such a path can post to it. */
const HOOK = /(?:hook|callback)s?$/i
/** Telegram's bot tokens, JWTs, the keys of well-known issuers, and signatures in the form `name=value`. */
const TOKEN =
  /\d{5,}:[\w-]{16,}|^bot\d+:|eyJ[\w-]{8,}|^(?:[sr]k|whsec|gh[pousr]|github_pat|glpat|xox\w|shp\w\w)[_-]|secret[_-]|=|^s--.+--$/
/** A UUID, a ULID, MongoDB's ObjectId, a number, a Twilio SID, and an id with a prefix such as `ord_`. */
const ID = new RegExp(
  `^${anyOf(`([a-z]{1,12}[_-])?[\\da-fA-F]{8}(-[\\da-fA-F]{4}){3}-[\\da-fA-F]{12} [0-7][\\dA-HJKMNP-TV-Z]{25} [\\da-f]{24}
    \\d{1,22} [A-Z]{2}[\\da-f]{32} (?!(tok|token|key|api|pat|sig)_)([a-z]{2,12}_){1,2}([\\dA-Za-z]{1,27}|[\\da-f]{32})`)}$`,
)
/** One part of a name that a person could have written, such as `createOrder`, `Müller`, `INV2024` or `q3`. */
const READABLE = /^(?:\p{L}[\p{Ll}\p{Lo}]{0,19}(?:\p{Lu}\p{Ll}{2,19})*\d{0,10}|\p{Lu}{1,12}\d{0,12}|\d{1,14}|.{0,3})$/u

/** Gives the path of a request to the route with this pattern, with all that may be a credential hidden. */
export function pathShower(pattern: string): (url: string) => string {
  const parameters = segmentsOf(pattern).map(parameterIn)
  const hasSecretParameter = parameters.some((name) => name && SECRET_NAME.test(name))
  return (url: string): string => {
    const path = pathOf(url)
    if (!hasSecretParameter && ONLY_WORDS.test(path)) return path
    const segments = segmentsIn(url)
    const hookAt = segments.findIndex((segment) => HOOK.test(segment))
    return joined(segments, (segment, at) => {
      const parameter = parameters[at]
      if (parameter && SECRET_NAME.test(parameter)) return false
      if (WORD.test(segment)) return true
      const text = decodePercent(segment)
      if (text.length > MAX_SEGMENT_LENGTH || TOKEN.test(text)) return false
      if (hookAt >= 0 && at > hookAt) return false
      if (parameter && ID_NAME.test(parameter)) return true
      if (SECRET_NAME.test(segments[at - 1] ?? '')) return false
      return (
        text.length < MIN_TOKEN_LENGTH || ID.test(text) || text.split(/[-_.:@+, ]/).every((part) => READABLE.test(part))
      )
    })
  }
}

/** For a route whose path may itself be the secret: only these words are shown. */
export function pathShowerOfOnly(words: readonly string[]): (url: string) => string {
  return (url: string): string => joined(segmentsIn(url), (segment) => words.includes(segment.toLowerCase()))
}

/** The segments of a request's path, without the parameters after a semicolon, where Java keeps a session id. */
export function segmentsIn(url: string): string[] {
  return segmentsOf(concretePath(pathOf(url).replace(/#.*|;[^/]*/g, ''))).slice(0, MAX_SEGMENTS)
}

function joined(segments: readonly string[], isShown: (segment: string, at: number) => boolean): string {
  return `/${segments.map((segment, at) => (isShown(segment, at) ? segment : HIDDEN)).join('/')}`
}
