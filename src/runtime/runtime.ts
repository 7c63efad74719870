import { DEFAULT_MEMORY_BYTES, memory } from '../base/memory.js'
import type { RuntimeConfig } from '../config/schema.js'
import type { OperationEvent } from '../engine/context.js'
import { Engine } from '../engine/engine.js'
import { Journal } from '../engine/recovery/journal.js'
import type { ReconcilerOf } from '../engine/settle/reconciling.js'
import type { Store } from '../store/contract.js'
import { Records } from '../store/records.js'
import { Monitor } from '../telemetry/monitor.js'
import { Telemetry, type TelemetryOptions } from '../telemetry/telemetry.js'
import type { TenantBudget } from '../tenants/budget.js'
import { hasQuota, isSet } from '../tenants/limits.js'
import { Closers } from './closers.js'
import { openChecked } from './objects.js'
import { archiveOf, openRecords } from './storage.js'

export interface RuntimeOptions extends TelemetryOptions {
  /** A store that is already open, in place of `store.url`. The runtime closes it. */
  readonly store?: Store | undefined
  /** What tells this program from others on the machine. It counts only on the default store, which they share. */
  readonly deployment?: string | undefined
  readonly reconcilerOf?: ReconcilerOf | undefined
}

/** The parts that every surface runs on. */
export interface Runtime {
  /** Its store is `engine.records`. */
  readonly engine: Engine
  readonly telemetry: Telemetry
  /** Starts to add up this process's counts, where no admin listener does. `undefined` when metrics are off. */
  startMonitor(): Monitor | undefined
  /** Stops everything and closes the store. It does not wait for claims: call `engine.idle()` first. */
  close(): Promise<void>
}

/**
 * Assembles the store, the engine, object storage, the archive, tenants' limits and telemetry, and takes up the
 * journal. A part that the settings do not ask for is not loaded.
 */
export async function startRuntime(config: RuntimeConfig, options: RuntimeOptions): Promise<Runtime> {
  const { namespace, lease, timeout, archive_every } = config.store
  const { warn } = options
  const closers = new Closers()
  // The budget is the process's, so an instance that leaves it unset does not undo another's setting.
  if (config.gateway.memory.bytes !== DEFAULT_MEMORY_BYTES) memory.resize(config.gateway.memory.bytes)
  try {
    const telemetry = await Telemetry.start(config, options)
    closers.add(() => telemetry.close())
    const records = options.store
      ? new Records(options.store, { timeoutMs: timeout.ms, onTrip: telemetry.onTrip })
      : await openRecords(config, warn, telemetry.onTrip)
    closers.add(() => records.store.close())

    const [objects] = await Promise.all([openChecked(config, 'objects', warn), openChecked(config, 'archive', warn)])
    const archive = await archiveOf(config, records)
    if (archive) {
      const scan = new (await import('../engine/archive/scan.js')).ArchiveScan(archive, archive_every.ms, warn)
      closers.add(() => scan.close())
    }
    const budget = await budgetOf(config, records, warn)
    closers.add(() => budget?.close())
    const observeBoth = (event: OperationEvent): void => {
      budget?.observe(event)
      telemetry.observe(event)
    }

    const engine = new Engine({
      records,
      namespace,
      deployment: config.uses_default_store ? options.deployment : undefined,
      leaseMs: lease.ms,
      maxAnswerBytes: config.gateway.max_answer.bytes,
      journal: Journal.of(config.gateway.data_dir, records.store.name, namespace),
      objects,
      archive,
      budget,
      reconcilerOf: options.reconcilerOf,
      observe: budget ? observeBoth : telemetry.observe,
      warn,
    })
    closers.add(() => engine.close())
    await engine.recover()
    const startMonitor = (): Monitor | undefined => {
      const { routes = [] } = options
      const monitor = Monitor.of(config, { routes, store: records.store, source: () => telemetry.read(engine), warn })
      closers.add(() => monitor?.close())
      return monitor
    }
    return { engine, telemetry, startMonitor, close: closers.close }
  } catch (error) {
    await closers.close()
    throw error
  }
}

async function budgetOf(
  { tenants }: RuntimeConfig,
  records: Records,
  warn: RuntimeOptions['warn'],
): Promise<TenantBudget | undefined> {
  if (!hasQuota(tenants) && !isSet(tenants, 'rate')) return undefined
  return (await import('../tenants/budget.js')).TenantBudget.of(records, tenants, warn)
}
