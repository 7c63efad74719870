import type { Config } from '../config/schema.js'
import { Engine, type EngineOptions } from '../operations/engine.js'
import { Journal } from '../operations/journal.js'
import { Operator } from '../operations/operator.js'
import { Segments } from '../operations/segments.js'
import { openStore } from '../store/open.js'
import { Records, type RecordsOptions } from '../store/records.js'

type Warn = (message: string) => void

/** The configured store. The caller closes `records.store`. */
export async function openRecords(config: Config, warn: Warn, onTrip?: RecordsOptions['onTrip']): Promise<Records> {
  const { url, namespace, timeout } = config.store
  const store = await openStore(url.reveal(), { namespace, timeoutMs: timeout.ms, warn })
  return new Records(store, { timeoutMs: timeout.ms, onTrip })
}

/** The configured engine, with its journal taken up. */
export async function startEngine(config: Config, options: Omit<EngineOptions, 'namespace'>): Promise<Engine> {
  const { namespace, lease } = config.store
  const engine = new Engine({
    namespace,
    leaseMs: lease.ms,
    maxAnswerBytes: config.gateway.max_answer.bytes,
    journal: Journal.of(config.gateway.data_dir, options.records.store.name, namespace),
    ...options,
  })
  await engine.recover()
  return engine
}

/** For commands and pages that settle or erase operations. */
export async function operatorOf(_config: Config, records: Records): Promise<Operator> {
  return new Operator(records, new Segments(records, undefined))
}
