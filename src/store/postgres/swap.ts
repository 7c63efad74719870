import { APPLIED, type Change, type Part, type Swapped } from '../contract.js'
import { RecordLocked } from '../locked.js'
import { backdate } from './copying.js'
import { type Database, sqlStateOf } from './database.js'
import { lockIdOf } from './lock.js'
import type { SwapSettings } from './settings.js'
import { swapAlone } from './swap-alone.js'

const share = (id: string): string => `pg_try_advisory_xact_lock_shared(${lockIdOf(`$1 || '/' || ${id}`)})`
/** A change to a head that an app's transaction holds is made to expect a stamp that no head has, so it never waits. */
const EXPECTS = `array(select case when ${share('unnest')} then ($5::text[])[ordinality] else '' end
  from unnest($4::text[]) with ordinality)`
const ARGUMENTS = Array.from({ length: 16 }, (_, index) => (index === 4 ? EXPECTS : `$${index + 1}`))
const CALL = {
  name: 'swap',
  text: `select *, not ${share('($4::text[])[change]')} as locked from onceward.swap(${ARGUMENTS.join()})`,
}
/** The server's table of locks is full. The statement was rolled back. */
const OUT_OF_SHARED_MEMORY = '53200'
const BYTEA_OID = 17

interface Unwritten {
  readonly change: number
  readonly locked: boolean
  readonly occupied: string[] | null
  readonly head_stamp: string | null
  readonly head_value: Buffer
  readonly age_ms: number
}

/** A part to put, or without a value to drop, and the number of its change. */
interface PartRow extends Omit<Part, 'value'> {
  readonly change: number
  readonly value?: Buffer
}

/** Changes to distinct ids. Each takes a lock, so a batch is halved while the server has no room for them all. */
export async function swapDistinct(
  database: Database,
  settings: SwapSettings,
  changes: readonly Change[],
): Promise<(Swapped | Error)[]> {
  const answer = changes.length === 1 && (await swapAlone(database, settings, changes[0] as Change))
  if (answer) return [answer]
  try {
    return await swapInOneCommit(database, settings, changes)
  } catch (error) {
    if (sqlStateOf(error) !== OUT_OF_SHARED_MEMORY || changes.length === 1) throw error
    const half = changes.length >> 1
    const first = await swapDistinct(database, settings, changes.slice(0, half))
    return first.concat(await swapDistinct(database, settings, changes.slice(half)))
  }
}

async function swapInOneCommit(
  database: Database,
  settings: SwapSettings,
  given: readonly Change[],
): Promise<(Swapped | Error)[]> {
  const changes = given.toSorted((a, b) => (a.id < b.id ? -1 : 1))
  const parts = changes.flatMap(partRowsOf)
  const unwritten = await database.write<Unwritten>(CALL, [
    settings.namespace,
    Math.ceil(settings.timeoutMs),
    settings.auditMs,
    changes.map((change) => change.id),
    changes.map((change) => change.expect),
    changes.map((change) => change.stamp),
    byteaArray(changes.map((change) => change.value)),
    changes.map((change) => change.ttlMs),
    changes.map((change) => change.list),
    changes.map(({ list, dueInMs }) => (list === undefined || dueInMs === undefined ? null : Math.ceil(dueInMs))),
    changes.map((change) => change.label),
    changes.map((change) => change.clear === true),
    parts.map((part) => part.change),
    parts.map((part) => part.name),
    byteaArray(parts.map((part) => part.value)),
    parts.map((part) => part.ifAbsent === true),
  ])
  await backdate(database, `${settings.namespace}/`, changes)
  const refused = new Map<Change | undefined, Swapped | Error>()
  for (const { change, locked, occupied, head_stamp: stamp, head_value: value, age_ms: ageMs } of unwritten) {
    const head = stamp === null ? undefined : { stamp, value, ageMs }
    if (locked && head?.stamp === changes[change - 1]?.expect) refused.set(changes[change - 1], new RecordLocked())
    else refused.set(changes[change - 1], occupied ? { kind: 'occupied', names: occupied } : { kind: 'conflict', head })
  }
  return given.map((change) => refused.get(change) ?? APPLIED)
}

/** One row per name, where a put wins over a drop: a statement may not touch a row twice. */
function partRowsOf({ drop, put }: Change, index: number): PartRow[] {
  if (!drop && !put) return []
  const rows = new Map<string, PartRow>()
  const change = index + 1
  for (const part of put ?? []) rows.set(part.name, { change, ...part })
  for (const name of drop ?? []) if (!rows.has(name)) rows.set(name, { change, name })
  return [...rows.values()]
}

/** A `bytea[]` in the binary wire format. The driver would send hex, at twice the size. */
function byteaArray(values: readonly (Buffer | undefined)[]): Buffer {
  const header = { dimensions: 1, hasNulls: 1, elementType: BYTEA_OID, length: values.length, lowerBound: 1 }
  const words = Object.values(header)
  const bytes = Buffer.allocUnsafe(values.reduce((sum, value) => sum + 4 + (value?.length ?? 0), words.length * 4))
  let at = 0
  for (const word of words) at = bytes.writeInt32BE(word, at)
  for (const value of values) {
    at = bytes.writeInt32BE(value ? value.length : -1, at)
    if (value) at += value.copy(bytes, at)
  }
  return bytes
}
