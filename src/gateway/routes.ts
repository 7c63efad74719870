import type { Config } from '../config/schema.js'
import { Catalogue } from '../http/catalogue.js'
import { RELAY_ROUTE_IDS } from '../openclaw/calls.js'
import { openClawRoutes } from '../openclaw/routes.js'

/** A duplicate outwaits the first call by this much, so that it hears how that call ended. */
const WAIT_MARGIN_MS = 5000

export function duplicateWaitMs({ gateway }: Config): number {
  return gateway.upstream_timeout.ms + WAIT_MARGIN_MS
}

/** The declared routes, then the preset's. */
export async function catalogueOf(config: Config): Promise<Catalogue> {
  const { gateway, routes } = config
  const defaults = { maxBodyBytes: gateway.max_body.bytes, waitMs: duplicateWaitMs(config) }
  return Catalogue.compile(routes, defaults, gateway.preset === 'openclaw' ? await openClawRoutes(defaults) : [])
}

/** Every route that an operation may belong to, the relay's included. */
export async function routeIdsOf(config: Config): Promise<string[]> {
  const { routes } = await catalogueOf(config)
  return routes.map(({ id }) => id).concat(config.gateway.preset === 'openclaw' ? RELAY_ROUTE_IDS : [])
}
