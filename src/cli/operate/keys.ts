import { text } from 'node:stream/consumers'
import type { ListedState, Summary } from '../../engine/settle/lookup.js'
import { firstPage } from '../../operator/context.js'
import type { OperationFilter } from '../../operator/filter.js'
import type { Operations } from '../../operator/operations.js'
import type { Target } from '../../operator/target.js'
import type { DataFlags } from '../options.js'
import { note, print, printable, printJson, printResult, printTable } from '../output.js'
import { withOperator } from '../with-store.js'

const DEFAULT_LIMIT = 1000

interface ScopeFlags extends DataFlags {
  readonly route?: string
  readonly tenant?: string
}

export interface FilterFlags extends ScopeFlags {
  readonly label?: Readonly<Record<string, string>>
  readonly since?: number
}

export interface ListFlags extends FilterFlags {
  readonly state?: ListedState
  readonly limit?: number
}

export interface TargetFlags extends ScopeFlags {
  readonly key?: string
  readonly path?: string
}

export function list(flags: ListFlags): Promise<void> {
  const { state, limit = state === 'in-doubt' ? Number.POSITIVE_INFINITY : DEFAULT_LIMIT } = flags
  return withOperator(flags, async ({ operations }, _, storeName) => {
    const filter = filterOf(flags)
    const { rows, more } = await firstPage(operations.list({ ...filter, state }), limit)
    if (more)
      note(`Only ${limit} are shown. Raise --limit, or narrow with --state, --route, --tenant, --label or --since.`)
    rows.sort(({ startedAt: one = '' }, { startedAt: other = '' }) => (one < other ? -1 : Number(one > other)))
    if (flags.json) return printJson(rows)
    if (rows.length > 0) return printOperations(rows)
    const filtered = Object.values(filter).some((value) => value !== undefined)
    print(`No operations${filtered ? ' that match' : ''}${state ? ` are ${state}` : ''} in ${storeName}.`)
  })
}

export function filterOf({ route, tenant, label, since }: FilterFlags): OperationFilter {
  return { route, tenant, labels: label, since: since === undefined ? undefined : `${since}ms` }
}

function printOperations(rows: readonly Summary[]): void {
  printTable([
    ['HASH', 'STATE', 'OUTCOME', 'ROUTE', 'TENANT', 'STARTED', 'REQUEST'],
    ...rows.map((row) => [row.hash, row.state, row.outcome, row.route, row.tenant, row.startedAt, requestOf(row)]),
  ])
}

export function inspect(target: string | undefined, flags: TargetFlags): Promise<void> {
  return withOperation(target, flags, (summary) => {
    if (flags.json) return printJson(summary)
    const { envelope, labels = {}, operation: _hash, startedAt: _startedAt, ...rest } = summary
    printTable([
      ...Object.entries({ ...rest, ...envelope }).filter(([, value]) => value !== undefined && value !== null),
      ...Object.entries(labels).map(([name, value]) => ['label', `${name}=${value}`]),
    ])
  })
}

export function postmortem(target: string | undefined, flags: TargetFlags): Promise<void> {
  return withOperation(target, flags, ({ hash, route, schema_version, tenant, state, outcome }) => {
    const fields = { hash, route, schema_version, tenant, outcome: `${state}:${outcome}` }
    const pairs = Object.entries(fields).map(([name, value]) => `${name}=${value ?? ''}`)
    print(flags.json ? JSON.stringify(fields) : printable(pairs.join(' ')))
  })
}

export function redact(target: string | undefined, flags: TargetFlags): Promise<void> {
  return act(target, flags, 'redacted', (operations, { hash }) => operations.redact(hash))
}

export function forget(target: string | undefined, flags: TargetFlags): Promise<void> {
  return act(target, flags, 'forgotten', (operations, { hash }) => operations.forget(hash))
}

/** What a command's argument and flags name. `--key -` reads the key from standard input. */
export async function targetOf(
  hashOrKey: string | undefined,
  { key, path, route, tenant }: TargetFlags,
): Promise<Target> {
  return { hashOrKey, key: key === '-' ? await text(process.stdin) : key, path, route, tenant }
}

export function act(
  target: string | undefined,
  flags: TargetFlags,
  result: string,
  action: (operations: Operations, summary: Summary) => Promise<void>,
): Promise<void> {
  return withOperation(target, flags, async (summary, operations) => {
    const { hash } = summary
    await action(operations, summary)
    printResult(flags, { hash, result }, `Operation ${hash} is ${result}.`)
  })
}

/** Runs a command's work on the one operation that it names. */
function withOperation(
  target: string | undefined,
  flags: TargetFlags,
  work: (summary: Summary, operations: Operations) => void | Promise<void>,
): Promise<void> {
  return withOperator(flags, async ({ operations }, config, storeName) => {
    const found = await operations.find(await targetOf(target, flags))
    const [first, other] = found
    const hint = config.store.archive ? ' For one in the archive, use `onceward archive`.' : ''
    if (!first) throw new Error(`No operation in ${storeName} has that key or hash. It may have expired.${hint}`)
    if (!other) return work(first, operations)
    const lines = found.map((each) =>
      printable(`  ${each.hash}  route ${each.route}, tenant ${each.tenant}  ${requestOf(each)}`.trimEnd()),
    )
    throw new Error(`Several operations have that key. Name one by its hash:\n${lines.join('\n')}`)
  })
}

function requestOf({ method, path, requestId, principal, labels = {} }: Summary): string {
  const named = [...Object.entries(labels), ['principal', principal], ['request-id', requestId]]
  return [method, path, ...named.map(([name, value]) => value && `${name}=${value}`)].filter(Boolean).join(' ')
}
