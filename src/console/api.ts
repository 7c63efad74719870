import { z } from 'zod'
import { parseJsonBytes } from '../base/json.js'
import { duration, integer, oneOf } from '../base/settings.js'
import { isOperationHash } from '../engine/record/identity.js'
import { MAX_IN_DOUBT } from '../engine/settle/lookup.js'
import { OperatorError, StaleError } from '../engine/settle/resolution.js'
import { ConfigError, isRefusal, messageOf, refuse } from '../errors.js'
import type { Inbound, Outbound } from '../http/exchange.js'
import { sendJson, sendProblem } from '../http/problem.js'
import { type BulkResult, resultOf } from '../operator/bulk.js'
import type { SessionAction } from '../operator/sessions.js'
import { problemsOf, resolutionIn, VERDICT_SHAPE } from '../operator/verdict.js'
import { type Deployment, overview, tenants } from './views.js'
import { worklist } from './worklist.js'

/** Room for an answer of 1 MiB, written as JSON text. */
const MAX_BODY_BYTES = 8 * 1024 * 1024
const MAX_PER_CALL = 10_000
/** As long as the longest key. */
const MAX_SEARCH_LENGTH = 1024

const RANGE = z.object({ since: duration('1s', '400d').prefault('15m') })
const PAGE = z.object({
  route: z.string().optional(),
  tenant: z.string().optional(),
  since: z.string().optional(),
  limit: integer(1, MAX_IN_DOUBT).prefault(50),
  offset: integer(0, Number.MAX_SAFE_INTEGER).prefault(0),
  session_offset: integer(0, Number.MAX_SAFE_INTEGER).prefault(0),
})
const SEARCH = z.strictObject({ ...PAGE.shape, text: z.string().trim().min(1).max(MAX_SEARCH_LENGTH) })
const OPERATION = z.object({ hash: z.string().refine(isOperationHash, "must be an operation's hash") })
const VERDICT = z
  .strictObject({ ...OPERATION.shape, ...VERDICT_SHAPE, attempt: z.string().optional() })
  .transform(({ hash, attempt, ...verdict }, context) => ({
    hash,
    attempt,
    resolution: resolutionIn(verdict, context),
  }))
const VERDICTS = z.strictObject({
  outcome: oneOf('ran', 'not-run'),
  operations: z.array(z.strictObject({ ...OPERATION.shape, attempt: z.string() })).max(MAX_PER_CALL),
})
const ADDRESS = z.object({ tenant: z.string(), sessionKey: z.string() })
const SESSION = z.strictObject({ ...ADDRESS.shape, attempt: z.string().optional() })
const SESSIONS = z.strictObject({ sessions: z.array(SESSION.required()).max(MAX_PER_CALL) })

type ApiCall = (deployment: Deployment, input: unknown) => Promise<unknown>

function settleSession(action: SessionAction): ApiCall {
  return ({ operator }: Deployment, input: unknown): Promise<unknown> => {
    const { attempt, ...address } = SESSION.parse(input)
    return operator.sessions.settle(action, address, attempt)
  }
}

function settleSessions(action: SessionAction): ApiCall {
  return async ({ operator }: Deployment, input: unknown): Promise<BulkResult> => {
    const { sessions } = SESSIONS.parse(input)
    return resultOf(sessions, await operator.sessions.settleEach(action, sessions))
  }
}

const CALLS = new Map<string, ApiCall>(
  Object.entries<ApiCall>({
    'GET /api/overview': (deployment, input) => overview(deployment, RANGE.parse(input).since.ms),
    'GET /api/tenants': tenants,
    'GET /api/attention': (deployment, input) => worklist(deployment, PAGE.parse(input)),
    'POST /api/search': (deployment, input) => worklist(deployment, SEARCH.parse(input)),
    'GET /api/operation': ({ operator }, input) => operator.operations.inspect(OPERATION.parse(input).hash),
    'POST /api/operation/resolve': async ({ operator }, input) => {
      const verdict = VERDICT.parse(input)
      await operator.operations.resolve(verdict)
      return { hash: verdict.hash, outcome: verdict.resolution.outcome }
    },
    'POST /api/operations/resolve': async ({ operator }, input) => {
      const { outcome, operations } = VERDICTS.parse(input)
      const verdicts = operations.map((operation) => ({ ...operation, resolution: { outcome } }))
      return resultOf(operations, await operator.operations.resolveEach(verdicts))
    },
    'GET /api/session': ({ operator }, input) => operator.sessions.inspect(ADDRESS.parse(input)),
    'POST /api/session/retry': settleSession('retry'),
    'POST /api/session/skip': settleSession('skip'),
    'POST /api/sessions/retry': settleSessions('retry'),
    'POST /api/sessions/skip': settleSessions('skip'),
  }),
)

/** Answers one call of the console's API. The caller has checked the token. */
export async function answerApi(
  deployment: Deployment,
  inbound: Inbound,
  outbound: Outbound,
  path: string,
): Promise<void> {
  const call = CALLS.get(`${inbound.method} ${path}`)
  if (!call) return sendProblem(outbound, refuse('not_found'))
  const body = inbound.method === 'POST' ? await inbound.readBody(MAX_BODY_BYTES) : undefined
  if (isRefusal(body)) return sendProblem(outbound, body)
  try {
    const input = body ? parseJsonBytes(body) : Object.fromEntries(new URLSearchParams(inbound.url.slice(path.length)))
    if (input === undefined) throw new ConfigError('The body is not JSON.')
    sendJson(outbound, 200, await call(deployment, input))
  } catch (error) {
    const wrong = error instanceof z.ZodError || error instanceof ConfigError || error instanceof OperatorError
    const detail = error instanceof z.ZodError ? problemsOf(error) : messageOf(error)
    const status = error instanceof StaleError ? 409 : undefined
    sendProblem(outbound, refuse(wrong ? 'bad_request' : 'store_unavailable', { detail }), status)
  }
}
