import { readableText, storedForms, withReadableTenant } from '../base/header-text.js'
import { DEFAULT_TENANT } from '../http/policy/callers.js'
import { Directory, type SessionDetail, type TurnPage } from '../inbox/sessions/directory.js'
import { missingSession, SessionOperator, type Settled } from '../inbox/sessions/operator.js'
import { type Address, sessionId } from '../inbox/sessions/session.js'
import { Sessions } from '../inbox/sessions/sessions.js'
import { type SessionState, type SessionSummary, summarizeSession } from '../inbox/sessions/summary.js'
import { type AuditedAction, audited, sessionHashes } from '../telemetry/audit.js'
import { inBulk, type Problems } from './bulk.js'
import type { OperatorContext } from './context.js'

/** How many sessions that need an operator a listing looks through. */
export const MAX_STUCK = 50_000

/** A session matches when it meets every condition that is given. */
export interface SessionFilter {
  readonly state?: SessionState | 'dead-letters' | undefined
  readonly tenant?: string | undefined
}

/** A session as somebody saw it. With its summary's `attempt`, an action is refused once the session has moved on. */
export interface SeenSession extends Address {
  readonly attempt?: string | undefined
}

export type SessionAction = 'retry' | 'skip'

/** Finds the inbox's sessions, gets them going again, and erases them. */
export class InboxSessions {
  readonly #context: OperatorContext
  readonly #directory: Directory
  readonly #operator: SessionOperator

  constructor(context: OperatorContext) {
    const sessions = new Sessions(context.records)
    this.#context = context
    this.#directory = new Directory(sessions)
    this.#operator = new SessionOperator(sessions)
  }

  /** The session that a key, as a person wrote it, names. */
  address(sessionKey: string, tenant: string = DEFAULT_TENANT): Address {
    const key = sessionKey.trim()
    return { tenant, sessionKey: this.#context.canonicalKey?.(key) ?? key }
  }

  /** Sessions that are parked or have dead letters, from an index. */
  async stuck(): Promise<SessionSummary[]> {
    return (await this.#directory.needingOperator(MAX_STUCK)).map(withReadableTenant)
  }

  /** Each matching session once, in no order. */
  async *list(
    { state, tenant }: SessionFilter,
    onUnreadable: (id: string, problem: string) => void,
  ): AsyncGenerator<SessionSummary> {
    const indexed = state === 'parked' || state === 'dead-letters'
    for await (const summary of indexed ? await this.stuck() : this.#all(onUnreadable)) {
      const inState = state === 'dead-letters' ? summary.deadLetters > 0 : !state || summary.state === state
      if (inState && (!tenant || summary.tenant === readableText(tenant))) yield summary
    }
  }

  async inspect(address: Address): Promise<SessionDetail> {
    const detail = await this.#directory.show(await this.#stored(address))
    if (!detail) throw missingSession(address)
    return withReadableTenant(detail)
  }

  async turns(address: Address, after: number): Promise<TurnPage> {
    return this.#directory.turns(await this.#stored(address), after)
  }

  /**
   * `retry` runs the parked turn again, or else queues the dead letters again. `skip` closes the parked turn without a
   * reply, or else discards the dead letters. Either is refused if `attempt` is out of date.
   */
  settle(action: SessionAction, address: Address, attempt?: string): Promise<Settled> {
    const { entry, work } = this.#settling(action, { ...address, attempt })
    return audited(this.#context, entry, work)
  }

  /** As `settle`, for many. */
  settleEach(action: SessionAction, sessions: readonly SeenSession[]): Promise<Problems> {
    return inBulk(
      this.#context,
      sessions.map((session) => this.#settling(action, session)),
    )
  }

  /** Erases the session with its events and turns. */
  forget(address: Address): Promise<void> {
    const entry = { action: 'session forget', ...sessionHashes(address) }
    return audited(this.#context, entry, async () => this.#operator.forget(await this.#stored(address)))
  }

  #settling(action: SessionAction, { tenant, sessionKey, attempt }: SeenSession): AuditedAction<Settled> {
    const address = { tenant, sessionKey }
    const entry = { action: `session ${action}`, ...sessionHashes(address), attempt }
    const work = async (): Promise<Settled> => {
      entry.attempt ??= (await this.inspect(address)).attempt
      return this.#operator[action](await this.#stored(address), entry.attempt)
    }
    return { entry, work }
  }

  /** The address with its tenant as the store has it. */
  async #stored(address: Address): Promise<Address> {
    const [, fromHeader] = storedForms(address.tenant)
    if (fromHeader === undefined || (await this.#context.records.read(sessionId(address)))) return address
    return { ...address, tenant: fromHeader }
  }

  async *#all(onUnreadable: (id: string, problem: string) => void): AsyncGenerator<SessionSummary> {
    for await (const session of this.#directory.all(onUnreadable)) yield withReadableTenant(summarizeSession(session))
  }
}
