import { isUtf8 } from 'node:buffer'
import { existsSync } from 'node:fs'
import { resolve } from 'node:path'
import type { Engine } from '../../engine/engine.js'
import type { KeylessCall } from '../../engine/keyless/retry-slot.js'
import { type Description, describe } from '../../engine/record/description.js'
import { callerDigest, digest } from '../../engine/record/identity.js'
import { parseKey } from '../../engine/record/key.js'
import type { OperationPolicy } from '../../engine/record/record.js'
import { canonicalJson, JsonTooDeepError } from '../../http/json/canonical.js'
import { bytesAt, isObjectAt, withoutMembers } from '../json-rpc/edit.js'
import type { Message } from '../json-rpc/message.js'
import { CALL } from './protocol.js'
import { ROUTE_ID } from './routes.js'

const KEY_ARGUMENTS = ['idempotency_key', 'idempotencyKey']
const NULL = Buffer.from('null')
const KEY_PATHS = [['params', 'idempotencyKey'], ...KEY_ARGUMENTS.map((name) => ['params', 'arguments', name])]
/** Where Claude Code and Codex put the id of the model's tool call. */
const CALL_ID_PATHS = ['claudecode/toolUseId', 'callId'].map((name) => ['params', '_meta', name])
/** A key that no other caller would come upon by chance. */
const RANDOM = /[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|[\da-z]{22}/i

/** The names on the way to any key of a call. */
export const KEY_NAMES: readonly string[] = [...KEY_PATHS, ...CALL_ID_PATHS].flat()

/** Who makes a call, and of which server. */
export interface ToolCaller {
  readonly tenant: string
  readonly credentials: string
  /** The server's command, or its host and path. */
  readonly server: string
  /** One client's conversation with the server, where the transport can tell. */
  readonly session: string | undefined
  /** The transport's own key, such as an `Idempotency-Key` header. */
  readonly key?: string | undefined
  readonly policy: OperationPolicy
  /** Whether a call goes on unprotected while the store is away. */
  readonly failsOpen?: boolean
  /** What the transport adds to the operation's description. */
  facts(): Partial<Description>
}

/** The key that a call has been given on purpose. */
export function keyOf(request: Message, fromTransport: string | undefined): string | undefined {
  return usable(fromTransport) ?? firstKeyAt(request, KEY_PATHS)
}

/** A tool call as the keyless rule sees it. `route` is the name under which it is counted and listed. */
export function identify(
  engine: Engine,
  request: Message,
  caller: ToolCaller,
  route: string,
  argumentsDigest: string = argumentsDigestOf(request.bytes),
): Pick<KeylessCall, 'attempt' | 'keyed' | 'session'> {
  const { tenant, credentials, server, session } = caller
  const tool = request.params.name as string
  // A call that asks for a task gets a handle, which is no answer to one that does not.
  const fingerprint = digest(JSON.stringify([server, tool, 'task' in request.params, argumentsDigest]))
  const given = keyOf(request, caller.key)
  const key = given ?? firstKeyAt(request, CALL_ID_PATHS)
  // Models write the same short key for different tools and users, and some number their calls from 0 in each
  // conversation. A random key is shared by all callers, so that new credentials get a refusal and not a second run.
  const name = key && JSON.stringify([server, tool, RANDOM.test(key) || credentials, given ? '' : fingerprint, key])
  const keyless = callerDigest(fingerprint, credentials)
  const attempt = {
    hash: name ? engine.hash(tenant, ROUTE_ID, name) : '',
    aliases: undefined,
    tenant,
    caller: key ? callerDigest(key, credentials) : keyless,
    fingerprint,
    policy: { ...caller.policy, route },
    describe(): Description {
      const { path, requestId, principal, labels: declared = [] } = caller.facts()
      const labels = ['tool', tool, ...declared]
      return describe({ method: CALL, path, requestId, principal, labels, keyDigest: key && digest(key) }, key)
    },
  }
  return { attempt, session, keyed: key ? { caller: keyless } : undefined }
}

/** Names a stdio server by its command. A relative path in it means another server in each folder. */
export function serverOfCommand(command: readonly string[]): string {
  const isPath = (word: string): boolean =>
    /^\.\.?([\\/]|$)/.test(word) || (/\.([cm]?[jt]s|py|rb|sh|jar|dll)$/.test(word) && existsSync(word))
  return digest(JSON.stringify(command.map((word) => (isPath(word) ? resolve(word) : word))))
}

function firstKeyAt(request: Message, paths: readonly string[][]): string | undefined {
  for (const path of paths) {
    const token = request.tokenAt(path)
    const key = usable(token?.startsWith('"') ? JSON.parse(token) : token)
    if (key) return key
  }
  return undefined
}

/** A call is never refused for its key, which is the server's to judge. One that is too long counts by its digest. */
function usable(raw: string | undefined): string | undefined {
  if (!raw || /^\s*("")?\s*$/.test(raw)) return undefined
  const key = parseKey(raw, 'provider')
  return typeof key === 'string' ? key : digest(JSON.stringify(raw))
}

/** The same for any order of members and any key, since a model makes up a new key for its retry. */
export function argumentsDigestOf(request: Buffer): string {
  const given = bytesAt(request, ['params', 'arguments']) ?? NULL
  return digest(canonical(isObjectAt(given, 0) || given.equals(NULL) ? withoutMembers(given, KEY_ARGUMENTS) : given))
}

function canonical(value: Buffer): string {
  try {
    return (isUtf8(value) && canonicalJson(value.toString())) || digest(value)
  } catch (error) {
    if (error instanceof JsonTooDeepError) return digest(value)
    throw error
  }
}
