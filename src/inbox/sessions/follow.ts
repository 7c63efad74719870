import { sleep } from '../../base/async/clock.js'
import { type Address, sessionId } from './session.js'
import type { Sessions } from './sessions.js'
import { readTurn, type Turn, turnsAfter, viewTurn } from './transcript.js'

const POLL_MS = 100
const TURNS_PER_ROUND = 100

/** A session's turns after `after`, then each new one, until `ended`. An `undefined` means "nothing new". */
export async function* followTurns(
  sessions: Sessions,
  address: Address,
  after: number,
  ended: () => boolean,
): AsyncGenerator<Turn | undefined> {
  const id = sessionId(address)
  let last = after
  let generation: string | undefined
  while (!ended()) {
    const session = (await sessions.read(id))?.session
    // A session that expired and began again counts its turns from 1.
    if (!session || last >= session.nextTurn || (generation ?? session.generation) !== session.generation) last = 0
    generation = session?.generation
    const numbers = session ? turnsAfter(session, last, TURNS_PER_ROUND) : []
    for (last of numbers) {
      const turn = session && (await readTurn(sessions, id, session, last))
      if (turn) yield viewTurn(turn)
    }
    if (numbers.length > 0) continue
    yield undefined
    await sleep(sessions.records.clock, POLL_MS)
  }
}
