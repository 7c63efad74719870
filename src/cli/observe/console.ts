import { formatAddress } from '../../base/address.js'
import { loadConfig } from '../../config/load.js'
import { DEFAULT_ADMIN_ADDRESS } from '../../console/admin.js'
import { adminToken } from '../../console/token.js'
import type { DataFlags } from '../options.js'
import { printResult } from '../output.js'

/** The token is in the link's fragment, which a browser sends to no server. */
export async function consoleLink(flags: DataFlags): Promise<void> {
  const config = await loadConfig(flags)
  const { host, port } = config.gateway.admin_listen ?? DEFAULT_ADMIN_ADDRESS
  const reachable = host === '0.0.0.0' || host === '::' ? '127.0.0.1' : host
  const token = await adminToken(config)
  const url = `http://${formatAddress({ host: reachable, port })}/#token=${encodeURIComponent(token)}`
  printResult(flags, { url, token }, url)
}
