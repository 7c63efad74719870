import { Format } from '../../store/format.js'
import { removal } from '../../store/records.js'
import { KEEP_MS, needsOperator, type Session } from './session.js'
import type { Sessions } from './sessions.js'

// The index of sessions that need an operator is a due list. A record can be in only one such list, and a session is in
// the work list, so each entry here is a separate, empty record. A session stays due until its entry has been written.

const LIST = 'inbox-attention'
const PREFIX = 'attention:'
const ENTRY = new Format<null>('An entry in the index of parked sessions', 1).encode(null)

export async function addToIndex(sessions: Sessions, id: string, from: Session): Promise<void> {
  if (needsOperator(from)) {
    await sessions.records.update(PREFIX + id, () => ({ value: ENTRY, ttlMs: KEEP_MS, list: LIST, dueInMs: 0 }))
  }
  const same = (now: Session): boolean =>
    now.generation === from.generation &&
    now.plans === from.plans &&
    now.plan?.attempt === from.plan?.attempt &&
    needsOperator(now) === needsOperator(from)
  await sessions.update(id, (now) =>
    now.unlisted && same(now) ? { session: { ...now, unlisted: undefined } } : undefined,
  )
}

/** Resolves to the session if it needs an operator, and takes it out of the index if it does not. */
export async function checkIndexEntry(sessions: Sessions, id: string): Promise<Session | undefined> {
  // The entry is read first: a session that is parked after its own read gets a new entry, which this leaves alone.
  const entry = await sessions.records.read(PREFIX + id)
  const session = (await sessions.read(id))?.session
  if (session && needsOperator(session)) return session
  if (entry) await sessions.records.tryWrite(PREFIX + id, entry.stamp, removal(LIST))
  return undefined
}

/** The ids of listed sessions, those that have waited longest first. */
export async function listed(sessions: Sessions, limit: number): Promise<string[]> {
  return (await sessions.records.store.due(LIST, limit)).map((entry) => entry.slice(PREFIX.length))
}
