import type { Config } from '../config/schema.js'
import { catalogueOf } from '../deployment/routes.js'
import { openRecords, startEngine } from '../deployment/runtime.js'
import { listen } from '../http/listener.js'
import { SdkRetries } from '../http/sdk-retries.js'
import type { Log } from '../telemetry/log.js'
import { Telemetry } from '../telemetry/telemetry.js'
import { identifyCallers } from '../tenants/forward-auth.js'
import { Front } from './front.js'
import { startInbox } from './inbox.js'
import { tunnelTo } from './upgrade.js'
import { Upstream } from './upstream.js'
import { joinAdmin } from './worker-link.js'

export interface Gateway {
  readonly url: string
  /** Drains, then closes everything. */
  stop(): Promise<void>
}

/** Puts the parts together, and starts to listen. */
export async function startGateway(config: Config, log: Log): Promise<Gateway> {
  // What was opened last is closed first, at a stop and when a later step of the start fails.
  const closers: (() => unknown)[] = []
  const close = async (): Promise<void> => {
    for (const closer of closers.splice(0).reverse()) await closer()
  }
  const warn = (message: string): void => log.warn(message)
  try {
    const { gateway, tenants } = config
    const catalogue = await catalogueOf(config)
    const upstream = new Upstream(config)
    closers.push(() => upstream.close())
    const { routes } = catalogue
    const telemetry = await Telemetry.start(config, routes, log)
    closers.push(() => telemetry.close())
    const records = await openRecords(config, warn, telemetry.onTrip)
    closers.push(() => records.store.close())
    const engine = await startEngine(config, { records, warn, observe: telemetry.observe })
    closers.push(() => engine.close())
    closers.push(await joinAdmin({ config, routes, store: records.store, source: () => telemetry.read(engine), log }))

    const sdkRetries = gateway.sdk_retries.enabled ? new SdkRetries(engine, gateway.sdk_retries.window.ms) : undefined
    closers.push(() => sdkRetries?.settled())
    const identify = identifyCallers(tenants, upstream.forwarding.trusted, warn)
    const guard = { engine, catalogue, identify, sdkRetries, report: telemetry.report, trace: telemetry.trace }
    const eventful = { engine, identify, log, observe: telemetry.observeInbox }
    const { inbox, endpoint, close: closeInbox } = startInbox(config, eventful)
    closers.push(closeInbox)
    const relaying = { ...eventful, upstream, inbox }
    const relay = gateway.preset === 'openclaw' ? new (await import('./relay.js')).Relay(config, relaying) : undefined
    const front = new Front({
      guard,
      upstream,
      endpoints: [endpoint],
      upgrade: relay?.upgrade ?? tunnelTo(upstream),
      log,
    })
    closers.push(() => front.close())
    const url = await listen(front.server, gateway.listen, '--listen')
    log.info({ url, upstream: upstream.url.href, store: records.store.name }, `Onceward is listening on ${url}`)

    const stop = async (): Promise<void> => {
      inbox.stopTurns()
      const drained = front.drain()
      await (relay?.drain(drained) ?? drained)
      await inbox.close()
      await engine.idle()
      await close()
    }
    return { url, stop }
  } catch (error) {
    await close()
    throw error
  }
}
