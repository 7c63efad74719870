import type { Engine } from '../engine/engine.js'
import { type Description, describe, LABEL_NAME, LABEL_NAME_RULE, MAX_LABELS } from '../engine/record/description.js'
import { callerDigest } from '../engine/record/identity.js'
import { parseKey } from '../engine/record/key.js'
import { RANGES } from '../engine/record/ranges.js'
import { type Attempt, DEFAULT_POLICY, type OperationPolicy } from '../engine/record/record.js'
import { ConfigError, OncewardError, refuse } from '../errors.js'
import { callerNamed } from '../http/policy/callers.js'
import { rejectUnknown } from '../runtime/options.js'
import { fingerprintOf, isPlainObject } from './input.js'
import { type DurationInput, durationOption } from './options.js'
import { type Reconcile, reconcilerOf } from './reconcile.js'

/**
 * Names one operation, and says how it is treated. By default its outcome is replayed for 48 hours.
 *
 * @example
 * const call = { route: 'charge', key: order.id, input: { cents: 1999 }, principal: user.id }
 */
export interface Call<Value = unknown> {
  /** The kind of operation. One key under two routes is two operations. */
  readonly route: string
  /** A UUID or other text of 22 to 128 characters, or a whole number such as a job's id. `17` and `'17'` are one key. */
  readonly key: string | number | bigint
  /** What the operation is asked to do. A duplicate with another input is refused. */
  readonly input?: unknown
  /** Tenants have separate keys. */
  readonly tenant?: string | undefined
  /** Who is asking. A duplicate from anybody else is refused. */
  readonly principal?: string | undefined
  /** `compatible` takes any key of 1 to 255 characters, and `strict` only those of 22 to 128. */
  readonly keyProfile?: 'strict' | 'compatible' | undefined
  /** How long the outcome is replayed. */
  readonly ttl?: DurationInput | undefined
  /** After `ttl`, how long the key is refused as expired before it is new again. */
  readonly expiredGrace?: DurationInput | undefined
  /** How long a duplicate waits for the first outcome. */
  readonly wait?: DurationInput | undefined
  readonly schemaVersion?: string | number | undefined
  /** `retry` runs the function again after a crash. It is only for a function that is itself idempotent. */
  readonly onInDoubt?: 'refuse' | 'retry' | undefined
  /** Says which thrown errors prove that there was no effect. They are not stored, and the key is free again. */
  readonly release?: ((error: unknown) => boolean) | undefined
  /** Up to 16 facts, such as `{ customer: 'cus_7' }`, that tell a person or `reconcile` which operation this is. They are stored. */
  readonly labels?: Readonly<Record<string, string | number | bigint | boolean | null | undefined>> | undefined
  /** Asked whether this operation ran, if it falls into doubt. */
  readonly reconcile?: Reconcile<Value> | undefined
  /** How old the operation must be before a `not-run` that is not `final` counts. Default: `10m`. */
  readonly reconcileAfter?: DurationInput | undefined
}

const WHOLE_NUMBER = /^(0|[1-9]\d{0,20})$/

/** The fields of a call whose function cannot fall into doubt. */
export const BASIC_FIELDS = [
  'route',
  'key',
  'input',
  'tenant',
  'principal',
  'keyProfile',
  'ttl',
  'expiredGrace',
  'wait',
  'schemaVersion',
  'labels',
] as const
export const DOUBT_FIELDS = ['onInDoubt', 'release', 'reconcile', 'reconcileAfter'] as const
const FIELDS: readonly (keyof Call)[] = [...BASIC_FIELDS, ...DOUBT_FIELDS]

/** Throws a `ConfigError` for a mistake in the program, and an `OncewardError` for a bad key or input. */
export function attemptOf(
  engine: Engine,
  call: Call,
  method: string = 'run',
  fields: readonly string[] = FIELDS,
): Attempt {
  rejectUnknown(method, call, fields)
  const { onInDoubt, reconciler } = doubtRulesOf(call)
  const policy = policyOf(call, onInDoubt)
  const key = keyOf(call)
  const caller = callerNamed(nameOf('tenant', call.tenant), nameOf('principal', call.principal))
  if ('kind' in caller) throw new OncewardError(caller)
  const labels = call.labels === undefined ? undefined : labelList(call.labels)
  const { principal } = caller
  return {
    hash: engine.hash(caller.tenant, policy.route, key),
    tenant: caller.tenant,
    caller: callerDigest(key, caller.principal ?? ''),
    fingerprint: fingerprintOf(call.input),
    policy,
    describe: labels || principal ? (): Description => describe({ principal, labels }, key) : undefined,
    reconciler,
  }
}

/** Checks what a call or a step says about errors and doubts. */
export function doubtRulesOf(
  call: Pick<Call, (typeof DOUBT_FIELDS)[number]>,
): Pick<OperationPolicy, 'onInDoubt'> & Pick<Attempt, 'reconciler'> {
  if (call.release !== undefined && typeof call.release !== 'function') {
    throw new ConfigError('release must be a function, as in release: (error) => error instanceof RateLimited')
  }
  const afterMs = durationOption('reconcileAfter', call.reconcileAfter, ...RANGES.reconcileAfterMs)
  return {
    onInDoubt: choice('onInDoubt', call.onInDoubt, 'refuse', 'retry'),
    reconciler: call.reconcile === undefined ? undefined : reconcilerOf(call.reconcile, afterMs),
  }
}

function keyOf({ key, keyProfile }: Call): string {
  const profile = choice('keyProfile', keyProfile, 'strict', 'compatible')
  if (key === undefined || key === null) {
    throw new OncewardError(refuse('key_missing', { detail: 'The call has no key. Pass one UUID per operation.' }))
  }
  // Past 2 ** 53, two ids would be one number.
  if (typeof key !== 'string' && typeof key !== 'bigint' && !Number.isSafeInteger(key)) {
    const detail = 'The key must be a string, a BigInt or a whole number below 2 ** 53.'
    throw new OncewardError(refuse('key_invalid', { detail }))
  }
  const text = String(key)
  if (keyProfile === undefined && text.length < 22 && WHOLE_NUMBER.test(text)) return text
  const parsed = parseKey(text, profile)
  if (typeof parsed === 'string') return parsed
  const fits = keyProfile === undefined && typeof parseKey(text, 'compatible') === 'string'
  const advice = fits ? " For short ids of your own, pass keyProfile: 'compatible'." : ''
  throw new OncewardError({ ...parsed, detail: parsed.detail + advice })
}

/** Names and values in turn. A label without a value is left out. */
function labelList(labels: NonNullable<Call['labels']>): string[] {
  const entries = labels && isPlainObject(labels) ? Object.entries(labels) : undefined
  if (!entries || entries.length > MAX_LABELS)
    throw new ConfigError(`labels must be an object with up to ${MAX_LABELS} members`)
  return entries.flatMap(([name, value]) => {
    if (!LABEL_NAME.test(name)) throw new ConfigError(`A label's name must be ${LABEL_NAME_RULE}`)
    const text = typeof value === 'boolean' ? String(value) : nameOf(`labels.${name}`, value)
    return text === undefined ? [] : [name, text]
  })
}

/** An object is refused because every one of them would read as the same name. */
export function nameOf(option: string, value: unknown): string | undefined {
  if (value === undefined || value === null) return undefined
  if (typeof value === 'string' || typeof value === 'number' || typeof value === 'bigint') return String(value)
  throw new ConfigError(`${option} must be a string or a number`)
}

function policyOf(call: Call, onInDoubt: OperationPolicy['onInDoubt']): OperationPolicy {
  const { route } = call
  if (typeof route !== 'string' || route === '' || route.length > 128) {
    throw new ConfigError("route must be a name of 1 to 128 characters, such as 'charge'")
  }
  return {
    route,
    schemaVersion: nameOf('schemaVersion', call.schemaVersion) ?? DEFAULT_POLICY.schemaVersion,
    ttlMs: durationOption('ttl', call.ttl, ...RANGES.ttlMs) ?? DEFAULT_POLICY.ttlMs,
    graceMs: durationOption('expiredGrace', call.expiredGrace, ...RANGES.graceMs) ?? DEFAULT_POLICY.graceMs,
    doubtMs: DEFAULT_POLICY.doubtMs,
    onInDoubt,
    waitMs: durationOption('wait', call.wait, ...RANGES.waitMs) ?? DEFAULT_POLICY.waitMs,
  }
}

function choice<Choice extends string>(name: string, value: Choice | undefined, usual: Choice, other: Choice): Choice {
  if (value === undefined || value === usual || value === other) return value ?? usual
  throw new ConfigError(`${name} must be '${usual}' or '${other}'`)
}
