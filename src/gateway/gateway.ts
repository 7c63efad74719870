import type { Server } from 'node:http'
import type { Config } from '../config/schema.js'
import { DeliveryKeeper } from '../http/doubt/kept/keeper.js'
import { SdkRetries } from '../http/keyless/sdk-retries.js'
import { Guard } from '../http/policy/guard.js'
import type { Report } from '../http/policy/report.js'
import { tunnelTo } from '../http/proxy/upgrade.js'
import { listen } from '../http/server/listener.js'
import type { InboxEvent } from '../inbox/context.js'
import { operatorApi } from '../operator/api.js'
import { presetNamed } from '../presets/index.js'
import type { CallerVerdict } from '../presets/preset.js'
import { Closers } from '../runtime/closers.js'
import { reconcilersOf, routeIdsOf, routeTableOf } from '../runtime/routes.js'
import { startRuntime } from '../runtime/runtime.js'
import { upstreamOf } from '../runtime/upstream.js'
import type { Log } from '../telemetry/log.js'
import { identifyCallers } from '../tenants/forward-auth.js'
import { startInbox } from './inbox/inbox.js'
import { logInboxEvent } from './inbox/log.js'
import { ProxyServer } from './proxy-server.js'
import { joinAdmin } from './worker-link.js'

export interface Gateway {
  readonly url: string
  /** How many answers are being streamed and stored now. */
  streams(): number
  /** Drains, then closes everything. It resolves to `false` if an answer was lost because nothing could store it. */
  stop(): Promise<boolean>
}

/** Puts the parts together, and starts to listen. */
export async function startGateway(config: Config, log: Log): Promise<Gateway> {
  const closers = new Closers()
  const warn = (message: string): void => log.warn(message)
  try {
    const { gateway, tenants } = config
    const routeTable = await routeTableOf(config)
    const upstream = upstreamOf(config)
    closers.add(() => upstream.close())
    const reconcilers = reconcilersOf(config, await routeIdsOf(config))
    closers.add(() => reconcilers.close())
    const { routes } = routeTable
    const { engine, telemetry, close } = await startRuntime(config, {
      routes,
      deployment: upstream.url.href,
      reconcilerOf: reconcilers.of,
      log,
      warn,
    })
    closers.add(close)
    const { records } = engine
    closers.add(await joinAdmin({ config, routes, store: records.store, source: () => telemetry.read(engine), log }))

    const sdkRetries = gateway.sdk_retries.enabled ? new SdkRetries(engine, gateway.sdk_retries.window.ms) : undefined
    closers.add(() => sdkRetries?.settled())
    const identify = identifyCallers(tenants, upstream.forwarding.trusted, warn)
    let server: Server | undefined
    const keeper = DeliveryKeeper.of({ engine, routes, dataDir: gateway.data_dir, serverFor: () => server, warn })
    closers.add(() => keeper?.close())
    const report = (ended: Report): void => {
      telemetry.report(ended)
      keeper?.notice(ended)
    }
    const guard = new Guard({
      engine,
      routeTable,
      identify,
      sdkRetries,
      keep: keeper?.keep,
      report,
      trace: telemetry.trace,
    })
    const observeInbox = (event: InboxEvent): void => {
      logInboxEvent(log, event)
      telemetry.observeInbox(event)
    }
    const { inbox, endpoint, close: closeInbox } = startInbox(config, { engine, identify, log, observe: observeInbox })
    closers.add(closeInbox)
    const presetContext = {
      engine,
      routes,
      upstream,
      identify,
      inbox,
      observeInbox,
      dedupesNodeEvents: gateway.node_events.dedupe_enabled,
      reachesAgent: Boolean(config.agent.url && config.agent.token),
      log,
    }
    const preset = presetNamed(gateway.preset)
    const service = await preset.start?.(presetContext)
    const resolve = (verdict: CallerVerdict): Promise<void> =>
      operatorApi({ config, records, via: 'tool' }).operations.resolve(verdict)
    const interceptor = await preset.intercept?.({ settings: config, guard, upstream, resolve })
    closers.add(() => interceptor?.close())

    const proxy = new ProxyServer({
      guard,
      interceptor,
      upstream,
      endpoints: [endpoint],
      upgrade: service?.upgrade ?? tunnelTo(upstream),
      log,
    })
    closers.add(() => proxy.close())
    server = proxy.server
    const url = await listen(proxy.server, gateway.listen, '--listen')
    log.info({ url, upstream: upstream.url.href, store: records.store.name }, `Onceward is listening on ${url}`)

    const stop = async (): Promise<boolean> => {
      inbox.stopTurns()
      void keeper?.close()
      const drained = proxy.drain()
      await (service?.drain(drained) ?? drained)
      await inbox.close()
      await engine.idle()
      await closers.close()
      return engine.unsaved.length === 0
    }
    return { url, streams: (): number => engine.streaming, stop }
  } catch (error) {
    await closers.close()
    throw error
  }
}
