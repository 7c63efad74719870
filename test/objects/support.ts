import { createCipheriv, createHash } from 'node:crypto'
import { once } from 'node:events'
import { existsSync, readdirSync, rmSync, writeFileSync } from 'node:fs'
import type { IncomingMessage, ServerResponse } from 'node:http'
import { join } from 'node:path'
import { scratchDir } from '../support/processes.js'
import type { startS3 } from '../support/s3.js'

export const MIB = 1024 * 1024

/** Bytes that do not compress, the same on every call. */
export function* noise(bytes: number) {
  const cipher = createCipheriv('aes-128-ctr', Buffer.alloc(16), Buffer.alloc(16))
  for (let left = bytes; left > 0; left -= 250_000) yield cipher.update(Buffer.alloc(Math.min(left, 250_000)))
}

export async function digestOf(chunks: Iterable<Buffer> | IncomingMessage) {
  const hash = createHash('sha256')
  for await (const chunk of chunks) hash.update(chunk)
  return hash.digest('hex')
}

/** An upstream behaviour that sends `noise(bytes)`, and waits for `halfway` in the middle. */
export function sendsNoise(bytes: number, { declared = true, halfway = Promise.resolve() } = {}) {
  return async (response: ServerResponse) => {
    response.writeHead(200, { 'content-type': 'application/pdf', ...(declared && { 'content-length': bytes }) })
    let sent = 0
    for (const chunk of noise(bytes)) {
      if (!response.write(chunk)) await once(response, 'drain')
      sent += chunk.length
      if (sent > bytes / 2) await halfway
    }
    response.end()
  }
}

export function filesUnder(folder: string) {
  const entries = existsSync(folder) ? readdirSync(folder, { recursive: true, withFileTypes: true }) : []
  return entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name))
}

/** A place for objects, seen from outside the gateway. */
export function folderPlace() {
  const url = scratchDir()
  return { url, keys: async () => filesUnder(url), put: writeFileSync, remove: rmSync }
}

export function s3Place(s3: Awaited<ReturnType<typeof startS3>>, prefix: string) {
  return { url: s3.url(prefix), keys: () => s3.keys(`${prefix}/`), put: s3.put, remove: s3.remove }
}
