import type { InboxEvent } from '../../inbox/context.js'
import type { Log } from '../../telemetry/log.js'

const LINES = {
  turn: ['debug', 'A turn finished'],
  parked: ['error', 'A session is parked: its turn may have run. Settle it with `onceward sessions retry` or `skip`'],
  'dead-lettered': ['error', 'An event was set aside as a dead letter. Redrive it with `onceward sessions retry`'],
  'backed-off': ['warn', 'The agent is not available. The turn will be tried again'],
  undelivered: ['warn', 'The webhook did not take a turn. It will be tried again'],
  'delivery-abandoned': [
    'error',
    "The webhook did not take a turn within the session's TTL. It will not be tried again",
  ],
} as const

export function logInboxEvent(log: Log, event: InboxEvent): void {
  if (event.kind === 'enqueued' || event.kind === 'heartbeat') return
  const { kind: _, ...fields } = event
  if (event.kind === 'deduped') log.info(fields, `[DEDUPE] DUPLICATE_EVENT runId=${JSON.stringify(event.runId)}`)
  else {
    const [level, message] = LINES[event.kind]
    log[level](fields, message)
  }
}
