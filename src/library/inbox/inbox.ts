import { isRefusal, messageOf, OncewardError } from '../../errors.js'
import { DEFAULT_TENANT } from '../../http/policy/callers.js'
import { functionAgent } from '../../inbox/agents/function-agent.js'
import type { InboxEvent } from '../../inbox/context.js'
import { Inbox } from '../../inbox/inbox.js'
import type { IncomingEvent } from '../../inbox/intake/event.js'
import { RECEIPTS, type Receipt } from '../../inbox/intake/receipt.js'
import type { SessionDetail, StuckPage, StuckQuery } from '../../inbox/sessions/directory.js'
import type { Settled } from '../../inbox/sessions/operator.js'
import type { Address } from '../../inbox/sessions/session.js'
import type { SessionSummary } from '../../inbox/sessions/summary.js'
import type { Turn } from '../../inbox/sessions/transcript.js'
import { type Opened, openEngine } from '../open.js'
import { type Method, type Scope, sessionKeyOf, tenantOf, tenantOfEvent } from './arguments.js'
import { type InboxOptions, settingsOf } from './options.js'

interface AfterOption {
  /** The number of the last turn that the caller has. Default: 0. */
  readonly after?: number | undefined
}

interface FollowOptions extends Scope, AfterOption {
  readonly signal?: AbortSignal | undefined
}

interface SettleOptions extends Scope {
  /** From the session's summary. With it, the call throws a `SessionChangedError` if the session has moved on. */
  readonly attempt?: string | undefined
}

/**
 * What `createInbox` gives. Each method throws a `ConfigError` for an option that it does not know.
 *
 * @example
 * for (const { sessionKey, tenant, attempt } of await inbox.stuck()) await inbox.skip(sessionKey, { tenant, attempt })
 */
export interface EventInbox {
  /** Resolves once the event is durable, or known to be a duplicate. A refusal is an `OncewardError`. */
  ingest(event: IncomingEvent, scope?: Scope): Promise<Receipt>
  /** Up to 100 turns, oldest first. */
  turns(sessionKey: string, options?: Scope & AfterOption): Promise<readonly Turn[]>
  /** The turns after `after`, then each new one, until `signal` aborts or the inbox closes. */
  follow(sessionKey: string, options?: FollowOptions): AsyncIterable<Turn>
  session(sessionKey: string, scope?: Scope): Promise<SessionDetail | undefined>
  /** Up to 1,000 sessions that are parked or have dead letters: of all tenants, unless one is named. */
  stuck(scope?: Scope): Promise<SessionSummary[]>
  /** All of those sessions, a page at a time, with their total. */
  stuckPage(query?: StuckQuery): Promise<StuckPage>
  /** Runs the parked turn again, or else queues the dead letters again. */
  retry(sessionKey: string, options?: SettleOptions): Promise<Settled>
  /** Closes the parked turn without a reply, or else discards the dead letters. */
  skip(sessionKey: string, options?: SettleOptions): Promise<Settled>
  /** This process's counts and the store's gauges, in Prometheus's text format. */
  metrics(): Promise<string>
  /** Waits for the turns under way, then closes the store. */
  close(): Promise<void>
}

const MAX_STUCK = 1000

/**
 * Opens an inbox, which queues events durably and gives each session's events to `agent` in order, at most once.
 * By default it keeps them in SQLite, deduplicates `exec.finished` by run id for 24 hours after its turn, gives the agent
 * 10 minutes and the last 10 turns, and works on 64 sessions at once.
 *
 * @example
 * const inbox = await createInbox({ agent: ({ prompt }) => askModel(prompt) })
 * await inbox.ingest({ event: 'exec.finished', payload: { sessionKey: 'main', runId: 'run-1', output: 'ok' } })
 * for await (const turn of inbox.follow('main')) console.log(turn.reply)
 */
export async function createInbox(options: InboxOptions = {}): Promise<EventInbox> {
  const settings = settingsOf(options)
  const { agent, onTurn } = options
  const opened = await openEngine(options)
  const { engine, warn } = opened
  const inbox = new Inbox({
    ...settings,
    engine,
    agent: agent && functionAgent(agent),
    deliver: onTurn && (async (turn: Turn & Address): Promise<unknown> => onTurn(turn)),
    observe: observerOf(options.observe, opened),
    warn,
  })
  const at = (method: Method, sessionKey: string, scope: Scope | undefined): Address =>
    inbox.address(tenantOf(method, scope) ?? DEFAULT_TENANT, sessionKeyOf(sessionKey))
  const settle = async (action: 'retry' | 'skip', key: string, how: SettleOptions | undefined): Promise<Settled> =>
    (await opened.operator()).sessions.settle(action, at(action, key, how), how?.attempt)
  return {
    async ingest(event: IncomingEvent, scope?: Scope): Promise<Receipt> {
      const result = await inbox.ingest(tenantOfEvent(event, scope) ?? DEFAULT_TENANT, event)
      if (isRefusal(result)) throw new OncewardError(result)
      return RECEIPTS[result.kind]
    },
    turns: async (key: string, page?: Scope & AfterOption): Promise<readonly Turn[]> =>
      (await inbox.directory.turns(at('turns', key, page), page?.after)).turns,
    async *follow(key: string, from?: FollowOptions): AsyncGenerator<Turn> {
      const ended = (): boolean => from?.signal?.aborted === true
      for await (const turn of inbox.follow(at('follow', key, from), from?.after ?? 0, ended)) if (turn) yield turn
    },
    session: async (key: string, scope?: Scope): Promise<SessionDetail | undefined> =>
      inbox.directory.show(at('session', key, scope)),
    stuck: async (scope?: Scope): Promise<SessionSummary[]> => [
      ...(await inbox.directory.stuck({ tenant: tenantOf('stuck', scope), limit: MAX_STUCK })).sessions,
    ],
    stuckPage: async (query?: StuckQuery): Promise<StuckPage> =>
      inbox.directory.stuck({ ...query, tenant: tenantOf('stuckPage', query) }),
    retry: (key: string, how?: SettleOptions): Promise<Settled> => settle('retry', key, how),
    skip: (key: string, how?: SettleOptions): Promise<Settled> => settle('skip', key, how),
    metrics: opened.metrics,
    close: (): Promise<void> => inbox.close().then(opened.close),
  }
}

/** What needs a person is said even when nobody observes, and an observer that throws harms no event. */
function observerOf(observe: InboxOptions['observe'], { telemetry, warn }: Opened): (event: InboxEvent) => void {
  return (event: InboxEvent): void => {
    telemetry.observeInbox(event)
    if (event.kind === 'parked' || event.kind === 'dead-lettered' || event.kind === 'delivery-abandoned') {
      warn(`Turn ${event.turn} of session ${JSON.stringify(event.sessionKey)}: ${event.kind}. ${event.reason}`)
    }
    try {
      observe?.(event)
    } catch (error) {
      warn(`The inbox's observer threw: ${messageOf(error)}`)
    }
  }
}
