import type { DoubtReason } from './record/record.js'

/** Real chains of causes have three or four links. A circular one must end somewhere. */
const MAX_LINKS = 32

// The next two are tested against an error's name, class, `code` and `type`, as Node, undici, axios, got, the AWS SDK, the
// openai and Anthropic SDKs, Stripe, Prisma, nodemailer and the database drivers set them.
const TIMED_OUT = /time[d_ ]*out|abort|deadline_?exceeded|^(err_)?cancell?ed(error)?$|^P1008$/i
const BROKEN =
  /^(ECONNRESET|ENETRESET|EPIPE|ESOCKET|UND_ERR_(SOCKET|CLOSED|DESTROYED|RES_CONTENT_LENGTH_MISMATCH)|ERR_(NETWORK|STREAM_PREMATURE_CLOSE|SOCKET_CLOSED|HTTP2_(STREAM|SESSION)_\w+)|(PROTOCOL_)?CONNECTION_(LOST|CLOSED|ENDED|DESTROYED)|StripeConnectionError|MongoNetworkError|SocketClosedUnexpectedlyError|P1017|57P0[12]|0800[367])$/
/** pg and ioredis throw plain errors, which only their whole message tells apart. gRPC's starts with its status. */
const TIMED_OUT_MESSAGE =
  /^(Query read timeout|Command timed out)$|^(1 CANCELLED|4 DEADLINE_EXCEEDED): |^\[(canceled|deadline_exceeded)]/
const BROKEN_MESSAGE =
  /^(Connection terminated( unexpectedly)?|Connection is closed\.)$|^14 UNAVAILABLE: |^\[unavailable]/

/**
 * Whether an error, or one of its causes, is a timeout, an abort or a broken connection. Such an error says that the
 * caller stopped hearing of the work, and not that the work failed.
 */
export function doubtReasonOf(thrown: unknown): DoubtReason | undefined {
  for (const link of causesOf(thrown)) {
    if (typeof link !== 'object' || link === null) continue
    const { name, code, type, message } = link as Record<string, unknown>
    const words = [name, link.constructor?.name, code, type].filter((word) => typeof word === 'string')
    const says = (inWords: RegExp, inMessage: RegExp): boolean =>
      words.some((word) => inWords.test(word)) || (typeof message === 'string' && inMessage.test(message))
    if (says(TIMED_OUT, TIMED_OUT_MESSAGE)) return 'timeout'
    if (says(BROKEN, BROKEN_MESSAGE)) return 'connection_broken'
  }
  return undefined
}

/** What was thrown, then its causes and the members of an `AggregateError`. */
export function causesOf(thrown: unknown): unknown[] {
  const links = [thrown]
  for (const link of links) {
    if (typeof link !== 'object' || link === null) continue
    const { cause, errors } = link as Record<string, unknown>
    const next = [...(cause === undefined ? [] : [cause]), ...(Array.isArray(errors) ? errors : [])]
    links.push(...next.slice(0, Math.max(0, MAX_LINKS - links.length)))
  }
  return links
}
