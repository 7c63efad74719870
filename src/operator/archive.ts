import { lazy } from '../base/async/lazy.js'
import { storedForms } from '../base/header-text.js'
import { type ColdArchive, expiredRecord } from '../engine/archive/archive.js'
import type { ArchiveEntry, Erasure } from '../engine/archive/entry.js'
import { ArchiveOperator } from '../engine/archive/operator.js'
import { operationHash, recordId } from '../engine/record/identity.js'
import { OperatorError } from '../engine/settle/resolution.js'
import { ConfigError } from '../errors.js'
import { keyOnPath } from '../http/routes/path.js'
import { archiveOf } from '../runtime/storage.js'
import { audited } from '../telemetry/audit.js'
import type { OperatorContext } from './context.js'
import { hashOf, rawKeyOf, type Target } from './target.js'

const NOT_FOUND =
  'Nothing in the archive has that key or hash. A raw key needs its --tenant, and its --route if that is no longer in the config.'

/** Reads and erases the operations that have expired into the archive. */
export class ArchivedOperations {
  readonly #context: OperatorContext
  readonly #open = lazy(async (): Promise<ColdArchive> => {
    const archive = await archiveOf(this.#context.config, this.#context.records)
    if (!archive) throw new ConfigError('No archive is set. Give --config with a file that sets store.archive.')
    return archive
  })

  constructor(context: OperatorContext) {
    this.#context = context
  }

  /** An entry for each time that the target's key was used, or only the one with this `id`. */
  async find(target: Target, id?: string): Promise<ArchiveEntry[]> {
    const archive = await this.#open()
    const found: ArchiveEntry[] = []
    for (const hash of await this.#hashesOf(target)) {
      // It may have expired since the last scan.
      await archive.collect(hash, await archive.records.read(recordId(hash)))
      found.push(...(await archive.storage.find(hash)).filter((entry) => id === undefined || entry.id === id))
    }
    if (found.length === 0) throw new OperatorError(NOT_FOUND)
    return found
  }

  async *body(entry: ArchiveEntry): AsyncGenerator<Buffer> {
    yield* (await this.#open()).storage.body(entry)
  }

  /** Erases the one operation that the target names, and gives its hash. A key that is in use again is left as it is. */
  async erase(target: Target, erasure: Erasure): Promise<string> {
    const archive = await this.#open()
    const held: { hash: string; inStore: boolean }[] = []
    for (const hash of await this.#hashesOf(target)) {
      const head = await archive.records.read(recordId(hash))
      const inStore = head !== undefined && expiredRecord(head) !== undefined
      if (inStore || (await archive.storage.holds(hash))) held.push({ hash, inStore })
    }
    const [only, other] = held
    if (!only) throw new OperatorError(NOT_FOUND)
    if (other) throw new OperatorError('Several operations have that key. Name its --route, or give a hash.')
    const { hash, inStore } = only
    await audited(this.#context, { action: `${erasure} in the archive`, operation: hash }, async () => {
      if (inStore) await new ArchiveOperator(archive)[erasure === 'redacted' ? 'redact' : 'forget'](hash)
      else await archive.storage.erase(hash, erasure, undefined)
    })
    return hash
  }

  /** The archive has no index, so a raw key is tried on each route. */
  async #hashesOf(target: Target): Promise<string[]> {
    const { key, scopes } = await rawKeyOf(this.#context, target)
    const { namespace } = this.#context.config.store
    const scopedKey = target.path ? keyOnPath(target.path, key) : key
    const hashes = scopes.flatMap(({ tenant, route }) =>
      storedForms(tenant).map((form) => operationHash(namespace, form, route, scopedKey)),
    )
    const hash = hashOf(target)
    return hash ? [hash, ...hashes] : hashes
  }
}
