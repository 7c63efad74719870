import { within } from '../../base/async/deadline.js'
import { messageOf, unlessUnreadable } from '../../errors.js'
import { addressOf, backoffMs, type InboxContext } from '../context.js'
import type { Delivery, Session } from './session.js'
import { finishedAt } from './time.js'
import { readTurn, viewTurn } from './transcript.js'
import { advanceDelivery, pruneTurn } from './transitions.js'

// What a worker does with a session's finished turns.

/** More than one for each new turn, so that pruning catches up after a burst. */
const PRUNED_PER_TURN = 4

/** Drops the turns, and their marks, that have outlived the TTL. A session that goes idle expires whole instead. */
export async function pruneOldTurns({ clock, sessions }: InboxContext, id: string): Promise<void> {
  for (let round = 0; round < PRUNED_PER_TURN; round++) {
    const from = sessions.cached(id)?.session
    const isOld = (session: Session, at: number): boolean => at + session.ttlMs <= clock.now()
    if (from?.oldestAt === undefined || !isOld(from, from.oldestAt)) return
    if (from.firstTurn >= (from.delivery?.turn ?? from.nextTurn)) return
    const turn = await readTurn(sessions, id, from, from.firstTurn).catch(unlessUnreadable)
    await sessions.update(id, (session) => {
      if (session.generation !== from.generation || session.firstTurn !== from.firstTurn) return undefined
      const at = turn && finishedAt(session, turn)
      if (at !== undefined && !isOld(session, at)) return { session: { ...session, oldestAt: at } }
      return pruneTurn(session, turn?.events.map((event) => event.mark) ?? [])
    })
  }
}

/** The session's delivery, if it is still at the turn that it was at in `from`. */
function sameDelivery(session: Session, from: Session): Delivery | undefined {
  const same = session.generation === from.generation && session.delivery?.turn === from.delivery?.turn
  return same ? session.delivery : undefined
}

/** Keeps other workers from a delivery that is due, for a lease. Resolves to whether this worker got it. */
export async function holdDelivery(
  { clock, engine, sessions }: InboxContext,
  id: string,
  from: Session,
): Promise<boolean> {
  const { before } = await sessions.update(id, (session) => {
    const delivery = sameDelivery(session, from)
    if (!delivery || delivery.notBefore > clock.now()) return undefined
    return { session: { ...session, delivery: { ...delivery, notBefore: clock.now() + engine.leaseMs } } }
  })
  return before !== undefined
}

/** Hands a held turn on. The session is told only afterwards, so a crash repeats the delivery and never loses it. */
export async function deliverTurn(context: InboxContext, id: string, from: Session, owed: Delivery): Promise<void> {
  const { clock, deliver, observe, sessions, settings } = context
  const turn = await readTurn(sessions, id, from, owed.turn).catch(unlessUnreadable)
  let reason: string | undefined
  try {
    if (!turn) throw new Error('The turn cannot be read.')
    if (!deliver) throw new Error('This instance has no webhook.')
    await within(clock, settings.turnTimeoutMs, () => deliver({ ...addressOf(from), ...viewTurn(turn) }))
  } catch (error) {
    reason = messageOf(error)
  }
  const { session: after } = await sessions.update(id, (session) => {
    if (!sameDelivery(session, from)) return undefined
    const now = clock.now()
    const tryAgain = reason !== undefined && turn !== undefined && now < finishedAt(session, turn) + session.ttlMs
    if (!tryAgain) return advanceDelivery(session, owed.turn)
    const notBefore = now + backoffMs(owed.failures, id, now)
    return { session: { ...session, delivery: { turn: owed.turn, failures: owed.failures + 1, notBefore } } }
  })
  if (reason === undefined) return
  const kind = after && sameDelivery(after, from) ? 'undelivered' : 'delivery-abandoned'
  observe({ kind, ...addressOf(from), turn: owed.turn, reason })
}
