import { fnv1a } from '../../base/fnv.js'
import { DIGEST_LENGTH, digest } from '../../engine/record/identity.js'

const SLOTS = 65_536
/** The digest of a request as it was sent, and then its fingerprint. */
const ENTRY_BYTES = 2 * DIGEST_LENGTH

// Plain memory, because objects that outlive their request would cost the garbage collector more than they save.
const marks = new Int32Array(SLOTS)
const entries = Buffer.alloc(SLOTS * ENTRY_BYTES)

/**
 * A request's fingerprint, which must follow from `head` and `text` alone. When a key keeps coming with the same bytes, its
 * JSON is not read again: in a storm of retries that is a fifth of the work. A new key costs one look at a table, and no digest.
 */
export function unlessRepeated(key: string, head: string, text: string, fingerprintOf: () => string): string {
  const mark = fnv1a(key)
  const slot = mark % SLOTS
  const known = marks[slot] === (mark | 0)
  marks[slot] = mark
  if (!known) return fingerprintOf()

  const sent = digest(`${head}\n${text}`)
  const entry = entries.toString('latin1', slot * ENTRY_BYTES, (slot + 1) * ENTRY_BYTES)
  if (entry.startsWith(sent)) return entry.slice(DIGEST_LENGTH)
  const fingerprint = fingerprintOf()
  entries.write(sent + fingerprint, slot * ENTRY_BYTES, 'latin1')
  return fingerprint
}
