import { stat, statfs } from 'node:fs/promises'
import type { Finding } from '../contract.js'
import { fail, ok, warn } from '../finding.js'

const MIB = 1024 * 1024
const LOW_SPACE_BYTES = 1024 * MIB
/** Linux's numbers for NFS, SMB, CIFS and SMB2, as in statfs(2). */
const NETWORK_FILE_SYSTEMS = [0x6969, 0x517b, 0xff534d42, 0xfe534d42]
/** The same for tmpfs and ramfs. */
const MEMORY_FILE_SYSTEMS = [0x01021994, 0x858458f6]

function persistence(fileSystem: number): Finding {
  const check = 'persistence'
  if (NETWORK_FILE_SYSTEMS.includes(fileSystem)) {
    const fix = 'Move the file to a local disk. To share keys between machines, use Redis or Postgres.'
    return fail(check, "the file is on a network file system, where SQLite's locks do not hold", fix)
  }
  if (MEMORY_FILE_SYSTEMS.includes(fileSystem)) {
    return warn(check, 'the file is in memory, and a reboot forgets every key', 'Move the file to a disk.')
  }
  return ok(check, 'every commit is synced to disk before it is answered')
}

function permissions(path: string, mode: number): Finding {
  const check = 'permissions'
  if ((mode & 0o077) === 0) return ok(check, 'only its owner can read the file')
  const fix = `Set the mode of ${path}, and of its -wal and -shm files, to 600.`
  return warn(check, `the file holds stored answers, and has mode ${(mode & 0o777).toString(8)}`, fix)
}

function space(fileBytes: number, freeBytes: number): Finding {
  const check = 'disk space'
  const detail = `the file takes ${Math.ceil(fileBytes / MIB)} MiB, and ${Math.floor(freeBytes / MIB)} MiB are free`
  if (freeBytes >= LOW_SPACE_BYTES) return ok(check, detail)
  return warn(check, detail, 'Free some space or shorten the TTL: on a full disk, new operations are refused.')
}

export async function diagnoseFile(path: string): Promise<Finding[]> {
  const [file, disk] = await Promise.all([stat(path), statfs(path)])
  return [persistence(disk.type), permissions(path, file.mode), space(file.size, disk.bavail * disk.bsize)]
}
