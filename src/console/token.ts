import { join } from 'node:path'
import { readOrCreateSecret } from '../base/files.js'
import type { Config } from '../config/schema.js'
import { ADMIN_TOKEN } from '../config/telemetry.js'
import { messageOf } from '../errors.js'

export function tokenPath(config: Config): string {
  return join(config.gateway.data_dir, 'admin-token')
}

/** The configured token, or the one in the data folder, which is made when there is none. */
export async function adminToken(config: Config): Promise<string> {
  const configured = config.telemetry.admin_token?.reveal()
  if (configured) return configured
  const path = tokenPath(config)
  try {
    const token = (await readOrCreateSecret(path, '\n')).trim()
    if (!ADMIN_TOKEN.test(token)) throw new Error('it does not hold a token. Remove it, and a new one is made')
    return token
  } catch (cause) {
    throw new Error(`The admin token cannot be kept in ${path}: ${messageOf(cause)}`, { cause })
  }
}
