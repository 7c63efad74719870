import { text } from 'node:stream/consumers'
import { lazy } from '../base/async/lazy.js'
import type { RuntimeConfig } from '../config/schema.js'
import { RANGES } from '../engine/record/ranges.js'
import type { Reconciler } from '../engine/record/record.js'
import { ConfigError } from '../errors.js'
import type { OperatorApi } from '../operator/api.js'
import { configOf, parseOptions, RUNTIME_OPTIONS } from '../runtime/options.js'
import { type Runtime, type RuntimeOptions, startRuntime } from '../runtime/runtime.js'
import type { Store } from '../store/contract.js'
import { type DurationInput, durationOption, type SizeInput } from './options.js'
import { type Reconcile, reconcilerOf } from './reconcile.js'

/**
 * The options of `createOnceward`, `createInbox` and every middleware. A place, a name or a limit that is present
 * with no value is a `ConfigError`, so an unset variable never selects a default.
 *
 * @example
 * await createOnceward({ store: process.env.REDIS_URL, namespace: 'billing', rate: '100/s' })
 */
export interface OpenOptions {
  /** A store URL, or a store of your own, which `close` closes too. Default: SQLite in `dataDir`. */
  readonly store?: string | Store | undefined
  /** Programs with different namespaces never see each other's keys. Default: `default`. */
  readonly namespace?: string | undefined
  /** Holds the default store, and answers that a store could not take. Default: the user's state folder. */
  readonly dataDir?: string | undefined
  /** How long after a crash an operation is reported as in doubt. Default: `15s`. */
  readonly lease?: DurationInput | undefined
  /** No call to the store waits longer than this. Default: `5s`. */
  readonly storeTimeout?: DurationInput | undefined
  /** The largest answer that is kept. Default: `512MiB`. */
  readonly maxAnswer?: SizeInput | undefined
  /** What this process holds of request bodies, answers and cached replays. All its instances share it. Default: `192MiB`. */
  readonly memory?: SizeInput | undefined
  /** A folder or an `s3://` URL for large answers. Default: they stay in the store. */
  readonly objects?: string | undefined
  /** The longest wait for one call to `objects` or `archive`. Default: `30s`. */
  readonly objectsTimeout?: DurationInput | undefined
  /** A folder or an `s3://` URL that takes answers when they expire. Default: they are deleted. */
  readonly archive?: string | undefined
  /** How often expired answers are moved to the archive. Default: `1h`. */
  readonly archiveEvery?: DurationInput | undefined
  /** How long the store keeps an expired answer that the archive has not taken. Default: `7d`. */
  readonly archiveHold?: DurationInput | undefined
  /** The bytes that each tenant may have stored. Default: no limit. */
  readonly quota?: SizeInput | undefined
  /** The bytes that all tenants together may have stored. Default: no limit. */
  readonly globalQuota?: SizeInput | undefined
  /** The new operations that each tenant may start, such as `'100/s'`. Default: no limit. */
  readonly rate?: string | number | undefined
  /** Single tenants' own limits, as in `{ acme: { rate: '500/s' } }`. */
  readonly tenantLimits?: Readonly<Record<string, Pick<OpenOptions, 'quota' | 'rate'>>> | undefined
  /** `false` switches off all counting. Default: `true`. */
  readonly metrics?: boolean | undefined
  /** Whether counts are added to the store's history, for the console and `onceward metrics`. Default: `true`. */
  readonly history?: boolean | undefined
  /** How long the history is kept. Default: `35d`. */
  readonly retention?: DurationInput | undefined
  /** A file that gets a line for every operation. Default: only operators' actions are recorded, in `dataDir`. */
  readonly auditFile?: string | undefined
  /** An OTLP/HTTP collector for traces, such as `http://127.0.0.1:4318`. Default: no traces. */
  readonly otlpEndpoint?: string | undefined
  /** Hears of conditions that an operator should know. Default: `process.emitWarning`. */
  readonly warn?: ((message: string) => void) | undefined
}

export const OPEN_OPTIONS: readonly string[] = Object.keys(RUNTIME_OPTIONS)

/** The runtime inside someone's own program. Its members may be passed on without their object. */
export interface Opened extends Runtime {
  readonly config: RuntimeConfig
  readonly warn: (message: string) => void
  /** The audited operator API, which is loaded on first use. */
  operator(): Promise<OperatorApi>
  /** This process's counts and the store's gauges, in Prometheus's text format. */
  metrics(): Promise<string>
  /** Waits for the claims that are held, then closes everything. It may be called again. */
  close(): Promise<void>
}

/** Checks the options that all surfaces share, and starts the runtime. The caller rejects unknown options. */
export async function openEngine(
  options: OpenOptions,
  surface: Pick<RuntimeOptions, 'routes' | 'deployment' | 'reconcilerOf'> = {},
): Promise<Opened> {
  const parsed = parseOptions(RUNTIME_OPTIONS, options)
  const { warn = emitWarning } = parsed
  const { config, store } = configOf(parsed)
  const runtime = await startRuntime(config, { ...surface, store, warn })
  const { engine } = runtime
  const monitor = runtime.startMonitor()
  return {
    ...runtime,
    config,
    warn,
    operator: lazy(async (): Promise<OperatorApi> => {
      const { operatorApi } = await import('../operator/api.js')
      return operatorApi({ config, records: engine.records, via: 'library', auditFallback: warn })
    }),
    async metrics(): Promise<string> {
      if (!monitor) throw new ConfigError('There are no metrics, because the option metrics is false.')
      return text(await monitor.scrape())
    },
    close: (): Promise<void> => engine.idle().then(runtime.close),
  }
}

/** The options of `createOnceward`. */
export interface LibraryOptions extends OpenOptions {
  /**
   * Says whether an operation in doubt took effect, for calls that bring no `reconcile` of their own. One function serves
   * each route that this instance has run, since other routes may be another program's. Functions by route, as in
   * `{ charge: findCharge }`, serve those routes from the start.
   */
  readonly reconcile?: Reconcile | Readonly<Record<string, Reconcile>> | undefined
  /** How old an operation must be for a `not-run` that is not `final` to count. Default: `10m`. */
  readonly reconcileAfter?: DurationInput | undefined
}

export const LIBRARY_OPTIONS: readonly string[] = [...OPEN_OPTIONS, 'reconcile', 'reconcileAfter']

/** As `openEngine`, with the instance's reconcilers. */
export async function openLibrary(options: LibraryOptions): Promise<Opened> {
  const { reconcile } = options
  const afterMs = durationOption('reconcileAfter', options.reconcileAfter, ...RANGES.reconcileAfterMs)
  if (!('reconcile' in options)) return openEngine(options)
  const named = reconcile && typeof reconcile === 'object' ? Object.entries(reconcile) : undefined
  const byRoute = new Map(named?.map(([route, each]) => [route, reconcilerOf(each, afterMs)]))
  const shared = named ? undefined : reconcilerOf(reconcile as Reconcile, afterMs)
  let opened: Opened | undefined
  opened = await openEngine(options, {
    reconcilerOf: (route: string): Reconciler | undefined =>
      byRoute.get(route) ?? (opened?.engine.hasBegun(route) ? shared : undefined),
  })
  return opened
}

function emitWarning(message: string): void {
  process.emitWarning(message, 'OncewardWarning')
}
