import { readFile, realpath } from 'node:fs/promises'
import { dirname, join, resolve } from 'node:path'
import { parseJsonBytes } from '../base/json.js'

/**
 * The `name` in the package.json nearest to the main script. It stays the same when the app is moved, upgraded or run
 * as several processes. A script under `node_modules` is a launcher such as `next`, so the search starts above that.
 */
export async function appName(): Promise<string | undefined> {
  const path = resolve(process.env.pm_exec_path ?? process.argv[1] ?? 'script')
  const [outside = path] = (await realpath(path).catch(() => path)).split(/(?<=[\\/]node_modules)[\\/]/)
  // The script may be a folder, as in `node .`.
  for (let folder = outside; ; folder = dirname(folder)) {
    const name = await nameIn(folder)
    if (name || folder === dirname(folder)) return name
  }
}

async function nameIn(folder: string): Promise<string | undefined> {
  const manifest = await readFile(join(folder, 'package.json')).then(parseJsonBytes, () => undefined)
  const { name } = Object(manifest)
  return typeof name === 'string' && name ? name : undefined
}
