import { sleep } from '../base/async/clock.js'
import { lazy } from '../base/async/lazy.js'
import { ArchiveOperator } from '../engine/archive/operator.js'
import { CACHE_TTL_MS } from '../engine/duplicates/cache.js'
import type { Resolution } from '../engine/record/record.js'
import { Lookup, type Summary } from '../engine/settle/lookup.js'
import { missingOperation, Operator } from '../engine/settle/operator.js'
import { StaleError, staleOperation } from '../engine/settle/resolution.js'
import { Directory } from '../inbox/sessions/directory.js'
import { SessionOperator } from '../inbox/sessions/operator.js'
import { TURN_ROUTE } from '../inbox/sessions/session.js'
import { Sessions } from '../inbox/sessions/sessions.js'
import type { SessionSummary } from '../inbox/sessions/summary.js'
import { archiveOf, segmentsOf } from '../runtime/storage.js'
import { type AuditedAction, audited } from '../telemetry/audit.js'
import { inBulk, type Problems } from './bulk.js'
import type { OperatorContext } from './context.js'
import { isDescribedBy, matcherOf, type OperationFilter } from './filter.js'
import { type SearchResult, search } from './search.js'
import { hashOf, rawKeyOf, type Target } from './target.js'

/** What a person has found out about one operation. */
export interface OperationVerdict {
  readonly hash: string
  readonly resolution: Resolution
  /** From the operation's summary. Without it, the verdict is about the attempt that the store has now. */
  readonly attempt?: string | undefined
  /** For a verdict with no `attempt`: when it was written. An attempt that began or ended later is not what it is about. */
  readonly writtenAt?: number | undefined
}

type ParkedTurns = () => Promise<ReadonlyMap<string, SessionSummary>>

/** Finds, settles and erases operations. */
export class Operations {
  readonly #context: OperatorContext
  readonly #lookup: Lookup
  readonly #operator = lazy(() => operatorOf(this.#context))

  constructor(context: OperatorContext) {
    this.#context = context
    this.#lookup = new Lookup(context.records, context.config.store.namespace)
  }

  /** Each matching operation once, in no order. Those in doubt come from an index; any other listing reads the store. */
  async *list(filter: OperationFilter = {}): AsyncGenerator<Summary> {
    const matches = matcherOf(filter, this.#context.records.clock.now())
    const seen = new Set<string>()
    for await (const { summary } of filter.state === 'in-doubt' ? this.#lookup.eachInDoubt() : this.#lookup.all()) {
      if (!matches(summary) || seen.has(summary.hash)) continue
      seen.add(summary.hash)
      yield summary
    }
  }

  /** The operations that a target may mean. One raw key can be in use on several routes or by several tenants. */
  async find(target: Target): Promise<Summary[]> {
    const byHash = await this.#byHash(target)
    if (byHash) return [byHash]
    const { key, scopes } = await rawKeyOf(this.#context, target)
    const { route, tenant, path } = target
    const within = matcherOf({ route, tenant }, this.#context.records.clock.now())
    return (await search(this.#lookup, { key, path, likely: scopes, within, untilFound: true })).found
  }

  /** The operations that a text names: as a hash, a raw key, a request id, a principal, a path or a label. */
  async search(text: string): Promise<SearchResult> {
    const byHash = await this.#byHash({ hashOrKey: text })
    if (byHash) return { found: [byHash], complete: true }
    const { key, scopes } = await rawKeyOf(this.#context, { key: text })
    return search(this.#lookup, { key, likely: scopes, or: (summary) => isDescribedBy(summary, text) })
  }

  async inspect(hash: string): Promise<Summary> {
    const summary = await this.#lookup.byHash(hash)
    if (!summary) throw missingOperation(hash)
    return summary
  }

  /** Settles an operation in doubt, or overrules a stored failure. A parked turn is settled together with its session. */
  async resolve(verdict: OperationVerdict): Promise<void> {
    const { entry, work } = this.#settling(verdict, this.#parkedTurns())
    await audited(this.#context, entry, work)
  }

  /** As `resolve`, for many. */
  resolveEach(verdicts: readonly OperationVerdict[]): Promise<Problems> {
    const parkedTurns = this.#parkedTurns()
    return inBulk(
      this.#context,
      verdicts.map((verdict) => this.#settling(verdict, parkedTurns)),
    )
  }

  /** Removes the answer and keeps the key used. When it resolves, no instance has the answer in its cache. */
  redact(hash: string): Promise<void> {
    return this.#erase(hash, 'redacted', (operator) => operator.redact(hash))
  }

  /** Erases the operation, so that its key is new again. When it resolves, no instance has it in its cache. */
  forget(hash: string): Promise<void> {
    return this.#erase(hash, 'forgotten', (operator) => operator.forget(hash))
  }

  async #byHash(target: Target): Promise<Summary | undefined> {
    const hash = hashOf(target)
    return hash === undefined ? undefined : this.#lookup.byHash(hash)
  }

  #settling(verdict: OperationVerdict, parkedTurns: ParkedTurns): AuditedAction<unknown> {
    const { hash, resolution } = verdict
    const entry = { action: `resolved as ${resolution.outcome}`, operation: hash, attempt: verdict.attempt }
    const work = async (): Promise<unknown> => {
      const summary = await this.#subjectOf(verdict)
      entry.attempt = summary.attempt
      const session = summary.route === TURN_ROUTE ? (await parkedTurns()).get(hash) : undefined
      if (session)
        return new SessionOperator(new Sessions(this.#context.records)).resolveTurn(session, hash, resolution)
      return (await this.#operator()).resolve(summary.hash, resolution, summary.attempt)
    }
    return { entry, work }
  }

  /** The attempt that a verdict is about, if the record still holds it. */
  async #subjectOf({ hash, attempt, writtenAt = Number.POSITIVE_INFINITY }: OperationVerdict): Promise<Summary> {
    const summary = await this.#lookup.byHash(hash)
    if (attempt !== undefined && attempt !== summary?.attempt) throw staleOperation(hash)
    if (!summary) throw missingOperation(hash)
    if (attempt === undefined && Date.parse(summary.envelope?.at ?? summary.startedAt ?? '') > writtenAt) {
      throw new StaleError(`Operation ${hash} has changed since this verdict was written. Look at it again.`)
    }
    return summary
  }

  /** Reads the parked sessions once, and only when a turn is settled. */
  #parkedTurns(): ParkedTurns {
    let parked: ReturnType<ParkedTurns> | undefined
    return (): ReturnType<ParkedTurns> => (parked ??= new Directory(new Sessions(this.#context.records)).parkedTurns())
  }

  async #erase(hash: string, action: string, work: (operator: Operator) => Promise<void>): Promise<void> {
    const operator = await this.#operator()
    await audited(this.#context, { action, operation: hash }, () => work(operator))
    await sleep(this.#context.records.clock, CACHE_TTL_MS)
  }
}

async function operatorOf({ config, records }: OperatorContext): Promise<Operator> {
  const archive = await archiveOf(config, records)
  return archive ? new ArchiveOperator(archive) : new Operator(records, await segmentsOf(config, records))
}
