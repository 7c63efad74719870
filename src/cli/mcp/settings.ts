import type { Flags } from '../../config/load.js'
import type { RuntimeConfig } from '../../config/schema.js'
import type { ReconcilerOf } from '../../engine/settle/reconciling.js'
import { ROUTE_IDS } from '../../presets/mcp/routes.js'
import type { McpSettings } from '../../presets/mcp/settings.js'
import { configOf, parseOptions, RUNTIME_OPTIONS } from '../../runtime/options.js'
import { resolvePath } from '../../settings/paths.js'

/** What `onceward mcp` takes from the config. */
export interface StdioSettings {
  readonly config: RuntimeConfig
  readonly mcp: McpSettings
  readonly timeoutMs: number
  readonly waitMs: number
  readonly maxBytes: number
  readonly reconcilerOf?: ReconcilerOf | undefined
}

/** A copy of the config's defaults. A test checks that the two agree. */
const DEFAULTS: Omit<StdioSettings, 'config'> = {
  mcp: { window: { ms: 600_000, toJSON: (): string => '10m' }, on_cancel: 'forward', tools: {} },
  timeoutMs: 600_000,
  waitMs: 605_000,
  maxBytes: 20 * 1024 * 1024,
}

/** A client starts its servers each time it opens. So with nothing to check, the config's schema is not even loaded. */
export async function stdioSettings(flags: Flags, env: NodeJS.ProcessEnv = process.env): Promise<StdioSettings> {
  const { config: file, store, dataDir } = flags
  if ((file ?? store) === undefined && dataDir?.trim() !== '' && !Object.keys(env).some(isOwnVariable)) {
    const { config } = configOf(parseOptions(RUNTIME_OPTIONS, dataDir ? { dataDir: resolvePath('.', dataDir) } : {}))
    return { ...DEFAULTS, config }
  }
  const config = await (await import('../../config/load.js')).loadConfig(flags, env)
  const { duplicateWaitMs } = await import('../../http/routes/route.js')
  const { upstream_timeout: timeout, max_body: maxBody } = config.gateway
  const reconcilers = config.reconcile && (await import('../../runtime/routes.js')).reconcilersOf(config, ROUTE_IDS)
  return {
    config,
    mcp: config.mcp,
    timeoutMs: timeout.ms,
    waitMs: duplicateWaitMs(timeout.ms),
    maxBytes: maxBody.bytes,
    reconcilerOf: reconcilers?.of,
  }
}

function isOwnVariable(name: string): boolean {
  return name.startsWith('ONCEWARD_')
}
