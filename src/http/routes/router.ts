import { unescape as decodePercent } from 'node:querystring'
import FindMyWay from 'find-my-way'
import { parameterIn, pathOf, readings, routerText, segmentsOf } from './path.js'
import type { Route } from './route.js'

export type Pattern = Pick<Route, 'methods' | 'path' | 'requiresKey'>

/** Matches requests to patterns. The most specific pattern wins. */
export class Router<Entry extends Pattern> {
  readonly #router = FindMyWay({ maxParamLength: Number.POSITIVE_INFINITY })
  readonly #taken = new Set<string>()

  /** Gives the number of the entry's methods that no earlier entry has on the same path. Only those are added. */
  add(entry: Entry): number {
    const pattern = routerPattern(entry.path)
    const methods = entry.methods.filter((method) => !this.#taken.has(`${method} ${pattern}`))
    for (const method of methods) {
      this.#taken.add(`${method} ${pattern}`)
      this.#router.on(method as FindMyWay.HTTPMethod, pattern, () => {}, entry)
    }
    return methods.length
  }

  match(method: string, url: string): Entry | undefined {
    if (this.#taken.size === 0) return undefined
    let lenient: Entry | undefined
    for (const path of readings(pathOf(url))) {
      const entry = this.#router.find(method as FindMyWay.HTTPMethod, path)?.store as Entry | undefined
      if (entry?.requiresKey) return entry
      lenient ??= entry
    }
    return lenient
  }
}

function routerPattern(path: string): string {
  const segments = segmentsOf(path).map((segment, index) => {
    if (parameterIn(segment)) return `:p${index}`
    const literal = routerText(decodePercent(segment.replace(/\*$/, ''))).replaceAll(':', '::')
    return segment.endsWith('*') ? `${literal}*` : literal
  })
  return `/${segments.join('/')}`
}
