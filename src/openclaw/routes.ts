import { compileRoute, type Route, type RouteDefaults } from '../http/route.js'
import { routeSettings } from '../http/route-settings.js'

/** OpenClaw's HTTP routes. */
export async function openClawRoutes(defaults: RouteDefaults): Promise<Route[]> {
  const settings = routeSettings.parse({
    id: 'openclaw-chat',
    match: 'POST /v1/chat/completions',
    requires_idempotency: false,
  })
  return [await compileRoute(settings, defaults)]
}
