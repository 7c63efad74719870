import { ifReadable, messageOf } from '../../errors.js'
import { decodeRecord } from '../record/codec.js'
import { recordId } from '../record/identity.js'
import { Operator } from '../settle/operator.js'
import type { ColdArchive } from './archive.js'
import type { Erasure } from './entry.js'

/** An operator whose erasures reach the archive too. */
export class ArchiveOperator extends Operator {
  readonly #archive: ColdArchive

  constructor(archive: ColdArchive) {
    super(archive.records, archive.segments, archive.holdMs)
    this.#archive = archive
  }

  override redact(hash: string): Promise<void> {
    return this.#erase(hash, 'redacted', () => super.redact(hash))
  }

  override forget(hash: string): Promise<void> {
    return this.#erase(hash, 'forgotten', () => super.forget(hash))
  }

  async #erase(hash: string, erasure: Erasure, inStore: () => Promise<void>): Promise<void> {
    const head = await this.#archive.records.read(recordId(hash))
    // A record that cannot be read cannot be on its way to the archive.
    const owner = head && ifReadable(() => decodeRecord(head.value).identity.owner)
    await inStore()
    try {
      await this.#archive.storage.erase(hash, erasure, owner)
    } catch (cause) {
      const again = `onceward archive ${erasure === 'redacted' ? 'redact' : 'forget'} ${hash}`
      const message = `Operation ${hash} is ${erasure} in the store, but not in the archive (${messageOf(cause)}).`
      throw new Error(`${message} Run: ${again}`, { cause })
    }
  }
}
