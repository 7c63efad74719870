import { type Flags, loadConfig } from '../config/load.js'
import type { Config } from '../config/schema.js'
import { limitGarbage, saveMemoryWhileStreaming } from '../gateway/garbage.js'
import { IS_WORKER, leavePrimary, orphaned } from '../gateway/worker-link.js'
import { createLog } from '../telemetry/log.js'

export async function serve(flags: Flags): Promise<void> {
  const signalled = new Promise<string>((resolve) => process.on('SIGTERM', resolve).once('SIGINT', resolve))
  const stopAsked = IS_WORKER ? Promise.race([signalled, orphaned()]) : signalled
  try {
    await run(await loadConfig(flags), stopAsked)
  } finally {
    if (IS_WORKER) leavePrimary()
  }
}

async function run(config: Config, stopAsked: Promise<string>): Promise<void> {
  const log = createLog(config.log.level, config.log.format)
  // A crash would put every running operation in doubt, which is worse than any one fault.
  const survive = (): unknown => process.on('uncaughtException', (err) => log.error({ err }, 'Unexpected error'))
  if (config.gateway.workers > 1 && !IS_WORKER) {
    survive()
    process.exitCode = await (await import('../gateway/workers.js')).runWorkers(config, log, stopAsked)
  } else {
    limitGarbage()
    const gateway = await (await import('../gateway/gateway.js')).startGateway(config, log)
    saveMemoryWhileStreaming(gateway.streams)
    survive()
    log.info(`${await stopAsked}: draining`)
    if (!(await gateway.stop())) process.exitCode = 1
  }
  if (!process.exitCode) log.info('Stopped')
}
