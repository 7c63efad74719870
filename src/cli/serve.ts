import { type Flags, loadConfig } from '../config/load.js'
import { startGateway } from '../gateway/gateway.js'
import { createLog } from '../telemetry/log.js'

export async function serve(flags: Flags): Promise<void> {
  const config = await loadConfig(flags)
  const log = createLog(config.log.level)
  const stopAsked = new Promise<string>((resolve) => process.on('SIGTERM', resolve).once('SIGINT', resolve))
  const gateway = await startGateway(config, log)
  // A crash would put every running operation in doubt, which is worse than any one fault.
  process.on('uncaughtException', (error) => log.error({ err: error }, 'Unexpected error'))
  log.info(`${await stopAsked}: draining`)
  await gateway.stop()
  log.info('Stopped')
}
