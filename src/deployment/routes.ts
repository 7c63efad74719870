import type { Config } from '../config/schema.js'
import { Catalogue } from '../http/catalogue.js'
import { duplicateWaitMs } from '../http/route.js'
import { RELAY_ROUTE_IDS } from '../openclaw/calls.js'
import { openClawRoutes } from '../openclaw/routes.js'

/** The declared routes, then the preset's. */
export async function catalogueOf({ gateway, routes }: Config): Promise<Catalogue> {
  const defaults = { maxBodyBytes: gateway.max_body.bytes, waitMs: duplicateWaitMs(gateway.upstream_timeout.ms) }
  return Catalogue.compile(routes, defaults, gateway.preset === 'openclaw' ? await openClawRoutes(defaults) : [])
}

/** Every route that an operation may belong to, the relay's included. */
export async function routeIdsOf(config: Config): Promise<string[]> {
  const { routes } = await catalogueOf(config)
  return routes.map(({ id }) => id).concat(config.gateway.preset === 'openclaw' ? RELAY_ROUTE_IDS : [])
}
