import { repeat, WarnOnce } from '../base/async/background.js'
import { sleep } from '../base/async/clock.js'
import { WorkQueue } from '../base/async/queue.js'
import type { ObjectStore } from '../store/objects/objects.js'
import type { Records } from '../store/records.js'
import type { Verdict } from './answer.js'
import type { Archive, Budget, EngineContext, OperationEvent } from './context.js'
import { Admission, type AdmissionContext, type Admitted } from './duplicates/admission.js'
import { ReplayCache } from './duplicates/cache.js'
import { Watcher } from './duplicates/watcher.js'
import { Leases } from './owner/leases.js'
import { digest, operationHash } from './record/identity.js'
import type { Attempt } from './record/record.js'
import { Compensation } from './recovery/compensation.js'
import type { Journal } from './recovery/journal.js'
import { PendingWrites } from './recovery/pending-writes.js'
import { type ReconcilerOf, Reconciling } from './settle/reconciling.js'
import { Rescuer } from './settle/rescuer.js'
import { Segments } from './streams/segments.js'

/** Long enough to ride out a store failover or a long pause, short enough that a crash is soon reported. */
export const DEFAULT_LEASE_MS = 15_000
export const DEFAULT_MAX_ANSWER_BYTES = 512 * 1024 * 1024
const MAX_TICK_MS = 250
const SWEEP_MS = 1000
const RESCUE_MS = 500
/** The wall clock has been set when it moves this much more, or less, than the monotonic one between two ticks. */
const CLOCK_STEP_MS = 50
const DEPLOYMENT_CHARACTERS = 8
const MAX_BEGUN_ROUTES = 10_000
const MAX_ENDING_STREAMS = 16

export interface EngineOptions {
  readonly records: Records
  readonly namespace: string
  /**
   * Names the app whose answers these are, where apps may share a store by accident. An answer is never replayed to an
   * app with another name. An engine without one shares its keys with all.
   */
  readonly deployment?: string | undefined
  readonly leaseMs?: number | undefined
  readonly maxAnswerBytes?: number | undefined
  readonly journal?: Journal | undefined
  readonly objects?: ObjectStore | undefined
  readonly budget?: Budget | undefined
  readonly archive?: Archive | undefined
  /** The reconciler that can say whether a route's operations ran. */
  readonly reconcilerOf?: ReconcilerOf | undefined
  /** Called on the hot path: it must be quick, and must not throw. */
  readonly observe?: ((event: OperationEvent) => void) | undefined
  readonly warn: (message: string) => void
}

/** Decides the outcome of every operation. Transports translate to it; the store only keeps its bytes. */
export class Engine {
  readonly records: Records
  readonly namespace: string
  readonly segments: Segments
  readonly #context: AdmissionContext
  readonly #timers: (() => void | Promise<void>)[]
  readonly #unswept: WarnOnce
  readonly #begun = new Set<string>()
  #clockOffsetMs: number

  constructor(options: EngineOptions) {
    const { records, warn, archive, budget, leaseMs = DEFAULT_LEASE_MS } = options
    const { clock } = records
    this.records = records
    this.#clockOffsetMs = clock.now() - clock.monotonic()
    this.#unswept = new WarnOnce(warn, 'Expired data could not be swept')
    this.namespace = options.namespace
    this.segments = new Segments(records, options.objects)
    const context: EngineContext = {
      records,
      clock,
      leaseMs,
      maxAnswerBytes: options.maxAnswerBytes ?? DEFAULT_MAX_ANSWER_BYTES,
      holdMs: archive?.holdMs ?? 0,
      segments: this.segments,
      endings: new WorkQueue(MAX_ENDING_STREAMS),
      watcher: new Watcher(records),
      pendingWrites: new PendingWrites(warn),
      observe: options.observe ?? ((): void => {}),
      warn,
    }
    const deployment = options.deployment ? digest(options.deployment).slice(0, DEPLOYMENT_CHARACTERS) : ''
    const reconciling = new Reconciling(context, options.reconcilerOf, deployment)
    const rescuer = new Rescuer(context, reconciling)
    this.#context = {
      ...context,
      reconciling,
      compensation: new Compensation(context, options.journal),
      join: (attempt: Attempt): Promise<Verdict> =>
        new Admission(this.#context, attempt, false).run() as Promise<Verdict>,
      cache: new ReplayCache(),
      leases: new Leases(),
      deployment,
      budget,
      archive,
    }
    this.#timers = [
      clock.every(Math.min(MAX_TICK_MS, leaseMs / 6), () => this.#tick()),
      repeat(clock, SWEEP_MS, () => this.#sweep()),
      // A store that is down is reported by the sweep.
      repeat(clock, RESCUE_MS, () => rescuer.round().catch(() => {})),
    ]
  }

  /** For operations that hold no lease, and so write their own records: transactions, and the whole of several steps. */
  get context(): AdmissionContext {
    return this.#context
  }

  get leaseMs(): number {
    return this.#context.leaseMs
  }

  /** A digest of `EngineOptions.deployment`, or ''. */
  get deployment(): string {
    return this.#context.deployment
  }

  /** Claims that this process holds. */
  get running(): number {
    return this.#context.leases.size
  }

  /** Those of them whose answer is a stream that has begun. */
  get streaming(): number {
    return this.#context.leases.streaming
  }

  get journalDepth(): number {
    return this.#context.compensation.depth
  }

  /** The operations whose answers are only in this process's memory. After `close`, they are in doubt. */
  get unsaved(): string[] {
    return this.#context.pendingWrites.unsaved
  }

  hash(tenant: string, route: string, key: string): string {
    return operationHash(this.namespace, tenant, route, key)
  }

  /** Claims the operation, or waits for and gives its first answer, or refuses. It never rejects. */
  begin(attempt: Attempt): Promise<Admitted> {
    if (this.#begun.size < MAX_BEGUN_ROUTES) this.#begun.add(attempt.policy.route)
    return this.#admit(attempt, true)
  }

  /** Whether this process has had an attempt on the route. */
  hasBegun(route: string): boolean {
    return this.#begun.has(route)
  }

  /** Whether a reconciler will look into this attempt, if it falls into doubt. */
  reconciles({ hash, policy: { route } }: Attempt): boolean {
    return this.#context.reconciling.reconcilerFor(hash, { route, deployment: '' }) !== undefined
  }

  /** As `begin`, but never claims: a key that is free is refused with `outcome_unknown`. */
  join(attempt: Attempt): Promise<Verdict> {
    return this.#admit(attempt, false) as Promise<Verdict>
  }

  /** Repeats a write that failed, in the background, until the store takes it. */
  retryLater(name: string, write: () => Promise<unknown>): void {
    this.#context.pendingWrites.add(name, write)
  }

  /** Takes up the journal. Call it before the first `begin`, so that no retry overtakes a journaled answer. */
  recover(): Promise<void> {
    return this.#context.compensation.recover()
  }

  /** Resolves when this process holds no claim. */
  async idle(): Promise<void> {
    while (this.running > 0) await sleep(this.#context.clock, 10)
  }

  /** Stops the timers, after a last try at the pending writes. The store stays open. */
  async close(): Promise<void> {
    const stopping = this.#timers.map((stop) => stop())
    this.#context.watcher.close()
    this.#context.cache.prune(Number.POSITIVE_INFINITY)
    await Promise.all([...stopping, this.#context.pendingWrites.retry()])
    await this.#context.reconciling.idle()
    for (const hash of this.unsaved) {
      this.#context.warn(
        `Operation ${hash} ran, but neither the store nor the journal took its answer. It is now in doubt.`,
      )
    }
  }

  async #admit(request: Attempt, mayClaim: boolean): Promise<Admitted> {
    const start = performance.now()
    const admission = new Admission(this.#context, request, mayClaim)
    const admitted = await admission.run()
    const { observe } = this.#context
    const { attempt } = admission
    if (admitted.kind === 'refused') observe({ kind: 'refused', attempt, refusal: admitted })
    else {
      const claimMs = (admission.heardAt ?? start) - start
      observe({ kind: admitted.kind === 'claimed' ? 'claimed' : 'replayed', attempt, claimMs })
    }
    return admitted
  }

  #tick(): void {
    const { pendingWrites, cache, clock, leases } = this.#context
    const now = clock.monotonic()
    const offsetMs = clock.now() - now
    // A store on this machine ages leases by the same wall clock, so after a step they may all look lapsed.
    leases.tick(now, Math.abs(offsetMs - this.#clockOffsetMs) > CLOCK_STEP_MS)
    this.#clockOffsetMs = offsetMs
    cache.prune(now)
    void pendingWrites.retry()
  }

  async #sweep(): Promise<void> {
    const { watcher } = this.#context
    try {
      await this.recover()
      while (!watcher.closed && (await this.records.store.sweep()));
      while (!watcher.closed && (await this.segments.sweep()));
      this.#unswept.withdraw()
    } catch (error) {
      if (!watcher.closed) this.#unswept.raise(error)
    }
  }
}
