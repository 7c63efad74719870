import { hash } from 'node:crypto'
import { digest } from '../../engine/record/identity.js'
import { messageOf } from '../../errors.js'
import { newStamp } from '../../store/stamp.js'
import { addressOf, type InboxContext } from '../context.js'
import {
  eventPart,
  MISSING_PART,
  numbersFrom,
  openEvent,
  PLAN_PART,
  type QueuedEvent,
  type StoredEvent,
  TURN_INPUT,
  type TurnInput,
} from '../intake/parts.js'
import { type Plan, pendingOf, type Session } from '../sessions/session.js'
import { beginPlan, deadLetter, isAt, type Planned, revisePlan } from '../sessions/transitions.js'
import { assemblePrompt } from './prompt.js'

const MAX_EVENTS_PER_TURN = 50
/** A turn takes no further event once it would pass this, so that a backlog does not overflow a model's context. */
const TURN_BYTES = 64 * 1024
const READ_BYTES = 1024 * 1024

/** A stored plan that this worker has taken on. */
export interface PlannedTurn {
  readonly id: string
  readonly session: Planned
  readonly input: TurnInput
  /** The parts of the plan's events. */
  readonly events: readonly Buffer[]
}

/** Stores the plan of a session's next turn. `undefined` when another worker was first. */
export async function planTurn(context: InboxContext, id: string, from: Session): Promise<PlannedTurn | undefined> {
  const { clock, engine, sessions, settings } = context
  const fitting = from.suspects ? 1 : Math.min(MAX_EVENTS_PER_TURN, Math.floor(READ_BYTES / from.largestBytes))
  const names = numbersFrom(from.firstEvent, Math.min(pendingOf(from), fitting)).map(eventPart)
  const [found, history] = await Promise.all([
    sessions.read(id, names),
    context.history.read(id, from, settings.contextTurns),
  ])
  const unchanged = (session: Session): boolean =>
    session.generation === from.generation && session.plans === from.plans
  if (!found || !unchanged(found.session)) return undefined
  const parts = found.parts.map((part) => part ?? MISSING_PART)
  const events = takeEvents(parts)
  if (typeof events === 'string') {
    const { before } = await sessions.update(id, (session) =>
      unchanged(session) ? deadLetter(session, parts[0] ?? MISSING_PART, events, clock.now()) : undefined,
    )
    if (before) context.observe({ kind: 'dead-lettered', ...addressOf(from), turn: from.nextTurn, reason: events })
    return undefined
  }
  const input: TurnInput = {
    events: events.map(({ event, runId, receivedAt, mark }) => ({ event, runId, receivedAt, mark })),
    history,
    prompt: assemblePrompt(settings.template, events, settings.maxOutputChars),
    digest: digestOf(events),
  }
  const plan: Plan = {
    id: hash('sha256', newStamp()),
    events: events.length,
    attempt: 0,
    notBefore: clock.now() + engine.leaseMs,
    delivers: context.deliver !== undefined,
    call: undefined,
  }
  const { session } = await sessions.update(id, (now) => (unchanged(now) ? beginPlan(now, plan, input) : undefined))
  return session && isAt(session, plan) ? { id, session, input, events: parts.slice(0, plan.events) } : undefined
}

/** Keeps other workers from a plan that is due, for a lease. Resolves to the session if this worker got it. */
export async function holdPlan(
  { clock, engine, sessions }: InboxContext,
  id: string,
  plan: Plan,
): Promise<Planned | undefined> {
  const { session, before } = await sessions.update(id, (now) =>
    isAt(now, plan) && !now.plan.parked && now.plan.notBefore <= clock.now()
      ? revisePlan(now, { notBefore: clock.now() + engine.leaseMs })
      : undefined,
  )
  return before && session && isAt(session, plan) ? session : undefined
}

/** Takes on a plan that has backed off, or whose worker may have died. */
export async function resumePlan(context: InboxContext, id: string, plan: Plan): Promise<PlannedTurn | undefined> {
  const held = await holdPlan(context, id, plan)
  if (!held) return undefined
  const found = await context.sessions.read(id, [
    PLAN_PART,
    ...numbersFrom(held.firstEvent, plan.events).map(eventPart),
  ])
  if (!found || !isAt(found.session, plan)) return undefined
  const [input = MISSING_PART, ...events] = found.parts.map((part) => part ?? MISSING_PART)
  return { id, session: found.session, input: TURN_INPUT.decode(input).fields, events }
}

/** The events at the front that make one turn, or why the very first cannot be read. */
function takeEvents(parts: readonly Buffer[]): (StoredEvent & QueuedEvent)[] | string {
  const events: (StoredEvent & QueuedEvent)[] = []
  let bytes = 0
  for (const part of parts) {
    bytes += part.length
    if (bytes > TURN_BYTES && events.length > 0) break
    try {
      events.push(openEvent(part))
    } catch (error) {
      return events.length > 0 ? events : messageOf(error)
    }
  }
  return events
}

// Events are compared by run id where they have one, and repeats are ignored, so that duplicate turns get one digest.
function digestOf(events: readonly QueuedEvent[]): string {
  const names = events.map(({ event, runId, payload }) => JSON.stringify([event, runId ?? payload]))
  return digest([...new Set(names)].sort().join())
}
