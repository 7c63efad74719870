import { WarnOnce } from '../base/async/background.js'
import { TimeoutError } from '../base/async/deadline.js'
import { callback } from '../base/rules.js'
import { flag, parseSettings, section, tuning } from '../base/settings.js'
import { messageOf, type Refusal, refuse } from '../errors.js'
import { DeliveryKeeper } from '../http/doubt/kept/keeper.js'
import type { ReconcileRequest } from '../http/doubt/reconciler.js'
import { reconcileAfter } from '../http/doubt/settings.js'
import type { App, Inbound, Outbound } from '../http/exchange.js'
import { SdkRetries } from '../http/keyless/sdk-retries.js'
import { type Caller, callerNamed } from '../http/policy/callers.js'
import { credentialsOf } from '../http/policy/credentials.js'
import { Guard } from '../http/policy/guard.js'
import type { Report } from '../http/policy/report.js'
import { duplicateWaitMs } from '../http/routes/route.js'
import { maxBody as bodyLimit, callTimeout } from '../http/routes/settings.js'
import type { RouteTable } from '../http/routes/table.js'
import { nameOf } from '../library/call.js'
import { OPEN_OPTIONS, type OpenOptions, openEngine } from '../library/open.js'
import type { DurationInput } from '../library/options.js'
import { UnderWay } from '../library/under-way.js'
import { compileRoutes, routeList } from '../presets/routes.js'
import { appName } from '../runtime/app-name.js'
import { parseOptions, rejectUnknown } from '../runtime/options.js'
import { AppServers } from './app-servers.js'
import { type Authentication, LATE_AUTHENTICATION, ReplayCheck } from './late-authentication.js'
import { type MiddlewareRoute, reconcilersOf, withoutFunctions } from './reconcilers.js'

type Name = string | number | bigint | null | undefined

export interface MiddlewareOptions<Source> extends OpenOptions {
  /** As in the config file. Without them, every POST, PUT, PATCH and DELETE that carries a key is protected. */
  readonly routes?: readonly MiddlewareRoute[] | undefined
  /** A handler that has not finished its answer by then is in doubt. */
  readonly timeout?: DurationInput | undefined
  readonly maxBody?: string | number | undefined
  /** Whether to recognise the retries of the stock openai and Anthropic SDKs, which send no key. */
  readonly sdkRetries?: boolean | undefined
  /** Says whether a request in doubt took effect, for every route that has no `reconcile` of its own. */
  readonly reconcile?: ReconcileRequest | undefined
  /** How old an operation must be for a `not-run` that is not `final` to count. Default: `timeout`. */
  readonly reconcileAfter?: DurationInput | undefined
  /** Who is calling, once authenticated. Answers are then bound to this name, and not to the credentials. */
  readonly principal?: ((request: Source) => Name | Promise<Name>) | undefined
  /** Tenants have separate keys. */
  readonly tenant?: ((request: Source) => Name | Promise<Name>) | undefined
}

/** `source` is the framework's own request. */
export interface Sourced<Source> extends Inbound {
  readonly source: Source
}

/** What an app can ask of its middleware. */
export interface Controls {
  /** The counts and gauges, in Prometheus's text format. */
  metrics(): Promise<string>
  /** Waits for the requests under way, and closes the store. */
  close(): Promise<void>
}

/** The guard, with its store and its routes, inside someone's own server. */
export interface MiddlewareRuntime<Source> extends Controls {
  readonly routeTable: RouteTable
  run(inbound: Sourced<Source>, outbound: Outbound, app: App): Promise<void>
  /** Calls `expire` when a handler has had its time, unless the timer is cleared. */
  deadline(expire: (error: Error) => void): NodeJS.Timeout
}

type Naming = (request: unknown) => Name | Promise<Name>

const SETTINGS = section({
  routes: routeList.prefault([]),
  timeout: tuning(callTimeout),
  maxBody: tuning(bodyLimit),
  sdkRetries: tuning(flag.prefault(true)),
  reconcileAfter: tuning(reconcileAfter.optional()),
})
const NAMING = { principal: { rule: callback<Naming>() }, tenant: { rule: callback<Naming>() } }
const OPTIONS = [...OPEN_OPTIONS, ...Object.keys(SETTINGS.shape), ...Object.keys(NAMING), 'reconcile']

export function controlsOf({ metrics, close }: Controls): Controls {
  return { metrics, close }
}

/** Where Passport, express-jwt, @fastify/jwt, Auth.js and Nest's guards leave the caller whom they have authenticated. */
function usualUserOf(request: unknown): unknown {
  const { user, auth } = request as { user?: unknown; auth?: unknown }
  return user ?? auth
}

/** `userOf` finds the authenticated caller on the framework's request, for an app that gives no `principal`. */
export async function openMiddleware<Source extends object>(
  options: MiddlewareOptions<Source>,
  userOf: (source: Source) => unknown = usualUserOf,
): Promise<MiddlewareRuntime<Source>> {
  rejectUnknown('The middleware', options, OPTIONS)
  const { timeout, maxBody, sdkRetries: retries, reconcileAfter: after } = options
  const routes = withoutFunctions(options)
  const settings = parseSettings(SETTINGS, { routes, timeout, maxBody, sdkRetries: retries, reconcileAfter: after })
  const { principal, tenant } = parseOptions(NAMING, options)
  const timeoutMs = settings.timeout.ms
  const defaults = { maxBodyBytes: settings.maxBody.bytes, waitMs: duplicateWaitMs(timeoutMs) }
  const routeTable = await compileRoutes(settings.routes, defaults)
  const reconcilers = reconcilersOf(options, settings.routes, routeTable, settings.reconcileAfter?.ms ?? timeoutMs)
  const { engine, telemetry, config, metrics, warn, close } = await openEngine(options, {
    routes: routeTable.routes,
    deployment: await appName(),
    reconcilerOf: reconcilers.of,
  })
  const sdkRetries = settings.sdkRetries ? new SdkRetries(engine) : undefined
  const servers = routeTable.routes.some(({ resending }) => resending) ? new AppServers() : undefined
  const keeper =
    servers &&
    DeliveryKeeper.of({
      engine,
      routes: routeTable.routes,
      dataDir: config.gateway.data_dir,
      serverFor: servers.serverFor,
      warn,
    })
  const named = new WeakSet<Source>()
  const identify = async (inbound: Inbound): Promise<Caller | Refusal> => {
    const { source } = inbound as Sourced<Source>
    const name = nameOf('principal', await principal?.(source))
    if (name) named.add(source)
    return callerNamed(nameOf('tenant', await tenant?.(source)), name)
  }
  const misordered = new WarnOnce(warn, 'Answers are not being replayed')
  const authenticationOf = ({ source, headers }: Sourced<Source>): Authentication => ({
    wasDone: (): boolean => (principal ? named.has(source) : Boolean(userOf(source))),
    async wasLate(): Promise<boolean> {
      // Without credentials, a user who appears has just signed up or in.
      const late = principal
        ? await namesCaller(principal, source)
        : Boolean(userOf(source)) && credentialsOf(headers, undefined) !== ''
      if (late) misordered.raise(LATE_AUTHENTICATION)
      return late
    },
  })
  const report = (ended: Report): void => {
    telemetry.report(ended)
    keeper?.notice(ended)
    const { refusal, operation } = ended
    if (refusal?.code === 'outcome_unknown' && refusal.cause) {
      warn(`Operation ${operation} is in doubt: ${messageOf(refusal.cause)}`)
    }
  }
  const guard = new Guard({
    engine,
    routeTable,
    sdkRetries,
    report,
    keep: keeper?.keep,
    trace: telemetry.trace,
    identify: (principal || tenant) && identify,
  })
  const underWay = new UnderWay()
  return {
    routeTable,
    metrics,
    async run(inbound: Sourced<Source>, outbound: Outbound, app: App): Promise<void> {
      const ticket = underWay.enter()
      if (!ticket) return guard.refuse(inbound, outbound, refuse('draining'))
      servers?.notice(inbound)
      try {
        const check = new ReplayCheck(authenticationOf(inbound), outbound, app)
        await guard.handle(inbound, check, check)
      } finally {
        underWay.leave(ticket)
      }
    },
    deadline: (expire: (error: Error) => void): NodeJS.Timeout =>
      setTimeout(() => expire(new TimeoutError(`the handler did not finish within ${timeoutMs} ms`)), timeoutMs),
    async close(): Promise<void> {
      servers?.close()
      await Promise.all([keeper?.close(), underWay.drain()])
      await sdkRetries?.settled()
      await close()
      await reconcilers.close()
    },
  }
}

async function namesCaller(principal: Naming, source: unknown): Promise<boolean> {
  try {
    return Boolean(nameOf('principal', await principal(source)))
  } catch {
    // It did not throw before the handlers ran, so they have put something on the request that it reads.
    return true
  }
}
