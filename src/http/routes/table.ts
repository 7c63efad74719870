import { ConfigError } from '../../errors.js'
import { compileRoute, type Route, type RouteDefaults } from './route.js'
import { Router } from './router.js'
import { DEFAULT_ROUTE_ID, GUARDED_METHODS, isGuarded, routeSettings } from './settings.js'

/** Finds a request's route. The most specific pattern wins, and a declared route wins over a preset's. */
export class RouteTable {
  /** The last one takes the requests that match no other. */
  readonly routes: readonly Route[]
  readonly #fallback: Route
  readonly #router = new Router<Route>()

  private constructor(declared: readonly Route[], preset: readonly Route[], fallback: Route) {
    const own = declared.filter((route) => route !== fallback)
    const repeated = own.find((route) => this.#router.add(route) < route.methods.length)
    if (repeated) throw new ConfigError(`Route ${repeated.id} matches the same requests as an earlier route.`)
    const inherited = preset.filter(
      (route) => !declared.some(({ id }) => id === route.id) && route.id !== fallback.id && this.#router.add(route) > 0,
    )
    this.#fallback = fallback
    this.routes = [...own, ...inherited, fallback]
  }

  static async of(declared: readonly Route[], preset: readonly Route[], defaults: RouteDefaults): Promise<RouteTable> {
    const fallback =
      [...declared, ...preset].find(({ id }) => id === DEFAULT_ROUTE_ID) ??
      (await compileRoute(routeSettings.parse({ id: DEFAULT_ROUTE_ID, match: '/*' }), defaults))
    if (fallback.path !== '/*' || fallback.methods.length < GUARDED_METHODS.length) {
      throw new ConfigError(
        `The route id ${DEFAULT_ROUTE_ID} is for requests that match no other route: its match must be /*`,
      )
    }
    return new RouteTable(declared, preset, fallback)
  }

  /** `undefined` for a method that is never claimed. */
  match(method: string, url: string): Route | undefined {
    return isGuarded(method) ? (this.#router.match(method, url) ?? this.#fallback) : undefined
  }
}
