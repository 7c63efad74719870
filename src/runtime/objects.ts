import { randomUUID } from 'node:crypto'
import { join } from 'node:path'
import { needing } from '../base/optional.js'
import type { RuntimeConfig } from '../config/schema.js'
import { ConfigError, messageOf } from '../errors.js'
import { resolvePath } from '../settings/paths.js'
import { FolderObjects } from '../store/objects/folder.js'
import { type Objects, UnreachableError } from '../store/objects/objects.js'

/** The setting that names the place. Each keeps to a subfolder of its own, so both may name the same one. */
type Purpose = 'objects' | 'archive'

const SUBFOLDER: Readonly<Record<Purpose, string>> = { objects: 'answers', archive: 'archive' }

/** `undefined` when the setting is not given. */
export async function openObjects(config: RuntimeConfig, purpose: Purpose): Promise<Objects | undefined> {
  const location = config.store[purpose]
  if (!location) return undefined
  const timeoutMs = config.store.objects_timeout.ms
  if (location.kind === 'folder') {
    return new FolderObjects(join(resolvePath(config.base_dir, location.path), SUBFOLDER[purpose]), timeoutMs)
  }
  const { S3Objects } = await needing(
    '@aws-sdk/client-s3',
    `store.${purpose} is on S3, which`,
    import('../store/objects/s3.js'),
  )
  return new S3Objects({ ...location, prefix: `${location.prefix}${SUBFOLDER[purpose]}/` }, timeoutMs)
}

/**
 * As `openObjects`, and finds a wrong bucket, password or permission at the start, not at the first large answer. A
 * service that is merely down only warns: small answers do not need it.
 */
export async function openChecked(
  config: RuntimeConfig,
  purpose: Purpose,
  warn: (message: string) => void,
): Promise<Objects | undefined> {
  const objects = await openObjects(config, purpose)
  if (!objects) return undefined
  const name = `probe/${randomUUID()}/0`
  try {
    await objects.put(name, Buffer.from(name))
    await objects.remove([name])
    // Without the right to list, S3 answers "denied" for a missing object.
    await objects.get(name)
  } catch (error) {
    const message = `store.${purpose} cannot be used: ${messageOf(error)}`
    if (!(error instanceof UnreachableError)) throw new ConfigError(message, { cause: error })
    warn(message)
  }
  return objects
}
