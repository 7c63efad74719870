import { setTimeout as sleep } from 'node:timers/promises'
import { FormatError, messageOf } from '../../errors.js'

/** SQLite's own waits block the thread, and back off to 100 ms, which lets a busy process starve the others. */
const LOCK_POLL_MS = 1

const CAUSES: readonly (readonly [codes: RegExp, cause: string])[] = [
  [/^(SQLITE_FULL|SQLITE_IOERR_SHMSIZE|ENOSPC|EDQUOT)/, 'the disk is full. Free some space'],
  [/^SQLITE_IOERR/, 'the disk failed a read or a write. Check its health, its free space and any quota'],
  [/^(SQLITE_READONLY|EACCES|EPERM|EROFS)/, 'the file or its folder is read-only for this user. Both must be writable'],
  [/^(SQLITE_CANTOPEN|EEXIST|ENOTDIR)/, 'the path must name a file, in a folder that this user can write to'],
  [/^SQLITE_BUSY/, 'another process has kept it locked for too long'],
]

export function codeOf(error: unknown): string {
  return String((error as NodeJS.ErrnoException | undefined)?.code)
}

/** The same failure, in words that name the file and say what to do. */
export function explain(path: string, error: unknown): Error {
  const code = codeOf(error)
  if (error instanceof FormatError) return error
  if (code === 'SQLITE_NOTADB') return new FormatError(`${path} is not a SQLite database. Give the store another path.`)
  if (code.startsWith('SQLITE_CORRUPT')) return new FormatError(`${path} is damaged. Restore it from a backup.`)
  const cause = CAUSES.find(([codes]) => codes.test(code))?.[1]
  return new Error(`cannot use the SQLite store ${path}: ${cause ? `${cause} (${code})` : messageOf(error)}`, {
    cause: error,
  })
}

/** Runs `attempt` until no other connection's lock is in its way, or the deadline has passed. */
export async function whenUnlocked<Result>(deadline: number, attempt: () => Result): Promise<Result> {
  for (;;) {
    try {
      return attempt()
    } catch (error) {
      if (!codeOf(error).startsWith('SQLITE_BUSY') || Date.now() >= deadline) throw error
    }
    await sleep(LOCK_POLL_MS)
  }
}
