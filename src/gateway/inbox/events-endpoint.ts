import { parseJsonBytes } from '../../base/json.js'
import { isRefusal, OncewardError, PROBLEMS, type Refusal, refuse } from '../../errors.js'
import { decodeSmall, roomToInflate } from '../../http/body/decoding.js'
import { onThread } from '../../http/body/examiner.js'
import { decoderFor } from '../../http/content.js'
import { problemOf, sendJson, sendProblem } from '../../http/problem.js'
import type { NodeInbound } from '../../http/server/node-inbound.js'
import type { NodeOutbound } from '../../http/server/node-outbound.js'
import type { Inbox } from '../../inbox/inbox.js'
import type { Ingested } from '../../inbox/intake/intake.js'
import { RECEIPTS } from '../../inbox/intake/receipt.js'

const MAX_BATCH_EVENTS = 1000

export interface Posting {
  readonly inbox: Inbox
  readonly tenant: string
  readonly maxBodyBytes: number
  /** Hears of a refusal that has a cause for the log. */
  readonly onFault: (refusal: Refusal) => void
}

/** `POST /_onceward/events`: one event, a list of them, or `{ "events": [...] }`. */
export async function postEvents(posting: Posting, inbound: NodeInbound, outbound: NodeOutbound): Promise<void> {
  const input = await readJson(inbound, posting.maxBodyBytes)
  const listed: unknown = Array.isArray(input) ? input : Object(input).events
  const batch = Array.isArray(listed) ? (listed as unknown[]) : undefined
  if (batch && batch.length > MAX_BATCH_EVENTS) {
    const detail = `A batch may have ${MAX_BATCH_EVENTS} events at most. Nothing was queued.`
    return sendProblem(outbound, refuse('body_too_large', { detail }))
  }
  const results = await Promise.all((batch ?? [input]).map((event) => posting.inbox.ingest(posting.tenant, event)))
  const refusals = results.filter(isRefusal)
  const refusal = refusals.find(({ code }) => PROBLEMS[code].retry) ?? refusals[0]
  if (refusal?.cause) posting.onFault(refusal)
  const answers = results.map(answerTo)
  if (!refusal) {
    const status = results.some(({ kind }) => kind === 'enqueued') ? 202 : 200
    return sendJson(outbound, status, batch ? { results: answers } : answers[0])
  }
  if (!batch) return sendProblem(outbound, refusal)
  // A sender that looks at the status alone must not take a batch with a refused event for delivered.
  const detail = `${refusals.length} of ${batch.length} events were refused; see results. Event ${results.indexOf(refusal)}: ${refusal.detail}`
  const { status, headers, body } = problemOf({ ...refusal, detail })
  outbound.send(status, headers, Buffer.from(JSON.stringify({ ...JSON.parse(body.toString()), results: answers })))
}

function answerTo(result: Ingested): object {
  return isRefusal(result) ? { processed: false, code: result.code, detail: result.detail } : RECEIPTS[result.kind]
}

async function readJson(inbound: NodeInbound, maxBytes: number): Promise<unknown> {
  const sent = await inbound.readBody(maxBytes)
  const body = isRefusal(sent) ? sent : await decoded(inbound, sent, maxBytes)
  if (isRefusal(body)) throw new OncewardError(body)
  const input = parseJsonBytes(body)
  if (input !== undefined) return input
  throw new OncewardError(refuse('bad_request', { detail: 'The body is not valid JSON. Nothing was queued.' }))
}

async function decoded(inbound: NodeInbound, sent: Buffer, maxBytes: number): Promise<Buffer | Refusal> {
  const coding = inbound.headers['content-encoding']
  if (!coding || !decoderFor(coding)) return sent
  return (
    (await decodeSmall(inbound, sent, maxBytes)) ??
    (await roomToInflate(inbound, sent, maxBytes)) ??
    onThread(sent, maxBytes, (large) => large.inflate(coding, maxBytes))
  )
}
