import { closest } from 'fastest-levenshtein'
import { stringify } from 'yaml'
import { formatDuration } from '../base/units.js'
import { loadConfig } from '../config/load.js'
import { settingPaths } from '../config/schema.js'
import { ConfigError } from '../errors.js'
import { routeTableOf } from '../runtime/routes.js'
import type { DataFlags } from './options.js'
import { printResult } from './output.js'

/** Prints the value in force, with secrets masked. A route is named by its id or its position. */
export async function getSetting(key: string | undefined, flags: DataFlags): Promise<void> {
  const config = await loadConfig(flags)
  const compiled = (await routeTableOf(config)).routes
  const routes = config.routes.map((route) => {
    const { policy, requiresKey } = compiled.find(({ id }) => id === route.id) ?? {}
    return { ...route, requires_idempotency: requiresKey, ttl: policy && formatDuration(policy.ttlMs) }
  })
  let value: unknown = JSON.parse(
    JSON.stringify({ ...config, routes, base_dir: undefined, uses_default_store: undefined }),
  )
  for (const step of key?.split(/[.[\]]+/).filter(Boolean) ?? []) {
    const byId: unknown = Array.isArray(value) ? value.find((item) => item?.id === step) : undefined
    value =
      byId ?? (value && typeof value === 'object' && Object.hasOwn(value, step) ? Reflect.get(value, step) : undefined)
  }
  const known = settingPaths().map((path) => path.join('.'))
  if (key !== undefined && value === undefined && !known.includes(key)) {
    throw new ConfigError(`${key} is not a setting. Did you mean ${closest(key, known)}?`)
  }
  printResult(flags, value ?? null, typeof value === 'object' ? stringify(value).trimEnd() : String(value ?? ''))
}

export async function checkConfig(flags: DataFlags): Promise<void> {
  const config = await loadConfig(flags)
  const routes = (await routeTableOf(config)).routes.map(({ id }) => id)
  const { url } = config.store
  const text = `The config is valid. Store: ${url.toJSON()}. Routes: ${routes.join(', ')}.`
  printResult(flags, { ok: true, store: url, routes }, text)
}
