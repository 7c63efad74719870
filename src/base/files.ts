import { randomBytes, randomUUID } from 'node:crypto'
import { link, mkdir, open, readdir, readFile, rename, rm, stat, writeFile } from 'node:fs/promises'
import { homedir } from 'node:os'
import { dirname, isAbsolute, join } from 'node:path'

/** What `writeDurably` adds to a file's name until the file is whole. */
const DRAFT_ENDING = /\.[0-9a-f-]{36}\.tmp$/
/** No write takes this long. Were its draft removed all the same, the write would fail and lose nothing. */
const DRAFT_LIFE_MS = 600_000

/** The user's state folder, so that starting from another working directory forgets no key. */
export function defaultDataDir(): string {
  const { XDG_STATE_HOME: state } = process.env
  if (state && isAbsolute(state)) return join(state, 'onceward')
  if (process.platform === 'darwin') return join(homedir(), 'Library', 'Application Support', 'onceward')
  return join(homedir(), '.local', 'state', 'onceward')
}

export function defaultStoreUrl(dataDir: string): string {
  return `sqlite:${join(dataDir, 'onceward.sqlite')}`
}

/** Writes a private file that, even after a power cut, is either whole or not there. */
export async function writeDurably(path: string, bytes: Buffer | string): Promise<void> {
  const folder = dirname(path)
  const firstMade = await mkdir(folder, { recursive: true, mode: 0o700 })
  const draft = `${path}.${randomUUID()}.tmp`
  try {
    await writeFile(draft, bytes, { mode: 0o600, flush: true })
    await rename(draft, path)
  } catch (error) {
    await rm(draft, { force: true })
    throw error
  }
  // A name is durable only when the folder that holds it has been synced, and so on up for each new folder.
  for (let each = folder; ; each = dirname(each)) {
    const handle = await open(each)
    await handle.sync().finally(() => handle.close())
    if (!firstMade || each.length < firstMade.length) return
  }
}

/**
 * The text of a private file that holds a secret. A missing one is made first, with 32 random bytes. A link appears
 * whole and replaces nothing, so processes that race all read the winner's secret.
 */
export async function readOrCreateSecret(path: string, ending: string = ''): Promise<string> {
  const found = await readFile(path, 'utf8').catch(unlessMissing)
  if (found !== undefined) return found
  const draft = `${path}.${randomUUID()}`
  await writeDurably(draft, randomBytes(32).toString('base64url') + ending)
  try {
    await link(draft, path)
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'EEXIST') throw error
  } finally {
    await rm(draft)
  }
  return readFile(path, 'utf8')
}

/**
 * The files of `writeDurably` whose names end in `suffix`. It removes the drafts of such files that a crash has left,
 * and nothing else, since the folder may hold a user's own files too.
 */
export async function listDurable(folder: string, suffix: string): Promise<string[]> {
  const names = (await readdir(folder).catch(unlessMissing)) ?? []
  const drafts = names.filter((name) => DRAFT_ENDING.test(name) && name.replace(DRAFT_ENDING, '').endsWith(suffix))
  for (const name of drafts) await removeIfOlder(join(folder, name), DRAFT_LIFE_MS)
  return names.filter((name) => name.endsWith(suffix))
}

export async function removeIfOlder(path: string, ageMs: number): Promise<void> {
  const found = await stat(path).catch(unlessMissing)
  if (found && Date.now() - found.mtimeMs > ageMs) await rm(path, { force: true })
}

/** For `.catch`: a missing file is `undefined`, and any other failure stays one. */
export function unlessMissing(error: NodeJS.ErrnoException): undefined {
  if (error.code !== 'ENOENT') throw error
  return undefined
}
