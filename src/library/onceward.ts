import { SingleFlight } from '../base/async/background.js'
import { sleep } from '../base/async/clock.js'
import type { Engine } from '../engine/engine.js'
import { ConfigError, OncewardError, refuse } from '../errors.js'
import { rejectUnknown } from '../runtime/options.js'
import { attemptOf, BASIC_FIELDS, type Call } from './call.js'
import { noteUnsettled } from './nesting.js'
import { LIBRARY_OPTIONS, type LibraryOptions, openLibrary } from './open.js'
import type { Outcome } from './outcome.js'
import type { Stored } from './plain.js'
import { type Operation, runOnce } from './run.js'
import { type Settling, settling } from './settling.js'
import { runSteps, type StepsHost } from './steps/steps.js'
import type { Steps, StepsCall } from './steps/types.js'
import type { TransactionWork } from './transaction/operation.js'
import type { ClientPool, Queryable, Transaction, TransactionCall } from './transaction/types.js'
import { UnderWay } from './under-way.js'

/** Writes that nobody waits for gather this long, so that they share a commit and stay out of the callers' way. */
const GATHER_MS = 20
const TRANSACTION_FIELDS = [...BASIC_FIELDS, 'isolation']
/** Keyed by the `run` function, so that a copy such as `{ ...once }` leads to the engine too. */
const ENGINES = new WeakMap<Onceward['run'], Engine>()

/** What `createOnceward` gives. Its members may be passed on without their object. */
export interface Onceward extends Settling {
  /**
   * Runs `work` unless the key has been used, and gives its value or throws its error, first time or replayed.
   *
   * @example
   * const charge = await once.run({ route: 'charge', key, input: order }, ({ hash }) => bank.charge(order, hash))
   */
  run<Value>(
    call: Call<NoInfer<Value>>,
    work: (operation: Operation) => Value | PromiseLike<Value>,
  ): Promise<Stored<Value>>
  /**
   * Runs `work` in a transaction on a connection of `pool`, and commits the key with its rows. A throw or a crash
   * rolls both back. The store must be the same Postgres database.
   *
   * @example
   * const order = await once.transaction(pool, { route: 'order', key }, ({ client }) => insertOrder(client, cart))
   */
  transaction<Client, Value>(
    pool: ClientPool<Client>,
    call: TransactionCall,
    work: (transaction: Transaction<Client>) => Value | PromiseLike<Value>,
  ): Promise<Stored<Value>>
  /**
   * Runs `work` in the transaction that is open on `client`. The key commits or rolls back when that does.
   *
   * @example
   * await client.query('begin')
   * const order = await once.transaction(client, { route: 'order', key }, () => insertOrder(client, cart))
   * await client.query('commit')
   */
  transaction<Client extends Queryable, Value>(
    client: Client,
    call: Omit<TransactionCall, 'isolation'>,
    work: (transaction: Transaction<Client>) => Value | PromiseLike<Value>,
  ): Promise<Stored<Value>>
  /**
   * Runs several effects, each at most once. A retry with the same key enters `work` again, gets the values of the
   * finished steps, and goes on from there. So `work` must have no effects outside its steps.
   *
   * @example
   * await once.steps({ route: 'checkout', key, input: cart }, async ({ step }) => {
   *   const charge = await step('charge', ({ hash }) => bank.charge(cart, hash), { reconcile })
   *   return step('receipt', () => mailer.send(charge))
   * })
   */
  steps<Value>(call: StepsCall, work: (steps: Steps) => Value | PromiseLike<Value>): Promise<Stored<Value>>
  /** This process's counts and the store's gauges, in Prometheus's text format. */
  metrics(): Promise<string>
  /** Waits for the runs under way, and closes the store. */
  close(): Promise<void>
}

/**
 * Opens a store, and gives the object that runs functions at most once. By default the store is SQLite in the user's
 * state folder, and an outcome is replayed for 48 hours.
 *
 * @example
 * const once = await createOnceward({ store: 'redis://127.0.0.1:6379' })
 * await once.run({ route: 'welcome', key: signup.id }, () => mailer.send(signup.email))
 * await once.close()
 */
export async function createOnceward(options: LibraryOptions = {}): Promise<Onceward> {
  rejectUnknown('createOnceward', options, LIBRARY_OPTIONS)
  const opened = await openLibrary(options)
  const { engine, metrics, close } = opened
  const underWay = new UnderWay()
  const gathering = new SingleFlight()
  const host: StepsHost = {
    engine,
    transact: await transactorOf(engine),
    later(work: () => Promise<unknown>): void {
      const ticket = underWay.enter()
      if (!ticket) return
      const gathered = gathering.run(() => sleep(engine.records.clock, GATHER_MS))
      void gathered.then(work).finally(() => underWay.leave(ticket))
    },
  }

  /** Runs a call while the store is open, and gives its value or throws its error. */
  async function perform<Value>(method: string, work: unknown, start: () => Promise<Outcome>): Promise<Value> {
    if (typeof work !== 'function') throw new ConfigError(`${method} takes a function as its last argument`)
    const ticket = underWay.enter()
    let outcome: Outcome
    try {
      if (!ticket) throw new OncewardError(refuse('draining', { detail: 'This Onceward is closed. Nothing was run.' }))
      outcome = await start()
    } catch (error) {
      outcome = { threw: true, value: error, unsettled: true }
    }
    if (ticket) underWay.leave(ticket)
    if (outcome.unsettled) noteUnsettled(outcome.threw ? outcome.value : undefined)
    if (outcome.threw) throw outcome.value
    return outcome.value as Value
  }

  const once: Onceward = {
    ...settling(opened),
    run: <Value>(call: Call, work: (operation: Operation) => unknown): Promise<Value> =>
      perform('run', work, () => runOnce(engine, attemptOf(engine, call), work, call.release)),
    transaction: <Value>(database: unknown, call: TransactionCall, work: TransactionWork): Promise<Value> =>
      perform('transaction', work, () =>
        host.transact(database, attemptOf(engine, call, 'transaction', TRANSACTION_FIELDS), call.isolation, work),
      ),
    steps: <Value>(call: StepsCall, work: (steps: Steps) => unknown): Promise<Value> =>
      perform('steps', work, () => runSteps(host, call, work)),
    metrics,
    close: (): Promise<void> => underWay.drain().then(close),
  }
  ENGINES.set(once.run, engine)
  return once
}

/** The engine behind what `createOnceward` gave, for the package's other entry points. */
export function engineOf(once: Onceward): Engine | undefined {
  return ENGINES.get(once?.run)
}

/** The Postgres driver is loaded only for a Postgres store. */
async function transactorOf({ context }: Engine): Promise<StepsHost['transact']> {
  const { name } = context.records.store
  const loaded = name.startsWith('postgres') ? await import('./transaction/transactions.js') : undefined
  const transactions = await loaded?.Transactions.open(context)
  if (transactions) return transactions.run.bind(transactions)
  return (): never => {
    const remedy = 'Give createOnceward the URL of the database that has your rows. Nothing was run.'
    throw new ConfigError(`transaction needs a Postgres store, and the store is ${name}. ${remedy}`)
  }
}
