import type { Server } from 'node:http'
import type { Address } from '../base/address.js'
import type { Config } from '../config/schema.js'
import { refuse } from '../errors.js'
import { sendProblem } from '../http/problem.js'
import { pathOf } from '../http/routes/path.js'
import type { Route } from '../http/routes/route.js'
import { bearerToken, sameSecret } from '../http/server/bearer.js'
import { createListener, listen } from '../http/server/listener.js'
import type { NodeInbound } from '../http/server/node-inbound.js'
import type { NodeOutbound } from '../http/server/node-outbound.js'
import { isLoopback } from '../http/server/peers.js'
import { operatorApi } from '../operator/api.js'
import type { Store } from '../store/contract.js'
import { Records } from '../store/records.js'
import type { Log } from '../telemetry/log.js'
import { Monitor, type Source } from '../telemetry/monitor.js'
import { isCrossSite, isOwnHost } from './access.js'
import { sendAsset } from './assets.js'
import { adminToken, tokenPath } from './token.js'

export const DEFAULT_ADMIN_ADDRESS: Address = { host: '127.0.0.1', port: 8481 }
const REQUEST_TIMEOUT_MS = 20_000

export interface AdminOptions {
  readonly config: Config
  readonly routes: readonly Route[]
  readonly store: Store
  readonly source: Source
  readonly log: Log
}

/** Starts an instance's metrics, history and console. Resolves to the function that stops them. */
export async function startAdmin({ config, routes, store, source, log }: AdminOptions): Promise<() => Promise<void>> {
  const { telemetry, gateway } = config
  const token = await adminToken(config)
  // Its own batches, so that its calls neither wait among the requests' nor are timed with them.
  const records = new Records(store, { timeoutMs: config.store.timeout.ms })
  const operator = operatorApi({ config, records, via: 'console', routeIds: () => routes.map(({ id }) => id) })
  const monitor = Monitor.of(config, { routes, store, source, warn: (message) => log.warn(message) })
  const { host } = gateway.admin_listen ?? DEFAULT_ADMIN_ADDRESS
  const names = [host.toLowerCase(), ...telemetry.admin_hosts]
  // Other machines may scrape under any name, once an address has let them in.
  const scrapedByAnyName = host !== 'localhost' && !isLoopback(host)

  const handle = async (inbound: NodeInbound, outbound: NodeOutbound): Promise<void> => {
    const path = pathOf(inbound.url)
    const forbid = (detail: string): void => sendProblem(outbound, refuse('unauthorized', { detail }), 403)
    if (!isOwnHost(inbound.headers, names) && !(path === '/metrics' && scrapedByAnyName)) {
      return forbid('The admin listener does not know this host name. Add it to telemetry.admin_hosts.')
    }
    if (path === '/metrics') {
      if (!monitor) return sendProblem(outbound, refuse('not_found', { detail: 'telemetry.metrics is off.' }))
      const type = 'text/plain; version=0.0.4; charset=utf-8'
      return outbound.stream(200, ['content-type', type], await monitor.scrape())
    }
    if (inbound.method === 'GET' && (await sendAsset(path, outbound))) return
    if (isCrossSite(inbound.headers)) return forbid("Another site's page may not use the console.")
    if (!sameSecret(bearerToken(inbound.headers), token)) {
      const detail = 'Send the admin token as a Bearer token. `onceward console` shows it.'
      return sendProblem(outbound, refuse('unauthorized', { detail }))
    }
    const { answerApi } = await import('./api.js')
    await answerApi({ config, routes, records, operator }, inbound, outbound, path)
  }
  const onError = (error: unknown): void => log.error({ err: error }, 'An admin request failed unexpectedly')
  const server = createListener({ handle, onError, requestTimeoutMs: REQUEST_TIMEOUT_MS })
  const stop = async (): Promise<void> => {
    server.close()
    server.closeAllConnections()
    await monitor?.close()
  }
  try {
    const url = await bind(server, gateway.admin_listen, gateway.listen, log)
    const where = telemetry.admin_token ? 'telemetry.admin_token' : tokenPath(config)
    log.info(
      { admin_url: url },
      `Console and /metrics: ${url} (\`onceward console\` signs in with the token in ${where})`,
    )
    return stop
  } catch (error) {
    await stop()
    throw error
  }
}

/** An address that was asked for must be had. The default gives way, so that a second instance can start. */
async function bind(server: Server, asked: Address | undefined, main: Address, log: Log): Promise<string> {
  const on = (address: Address): Promise<string> => listen(server, address, '--admin-listen')
  if (asked) return on(asked)
  const { host, port } = DEFAULT_ADMIN_ADDRESS
  const usual = main.port === port ? undefined : await on({ host, port }).catch(() => undefined)
  if (usual) return usual
  const url = await on({ host, port: 0 })
  log.warn(`${host}:${port} is taken, so the admin listener is on ${url}. Give --admin-listen for a fixed address.`)
  return url
}
