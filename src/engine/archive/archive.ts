import { FormatError } from '../../errors.js'
import type { Head } from '../../store/contract.js'
import { type Records, removal } from '../../store/records.js'
import type { Archive } from '../context.js'
import { openAnswer } from '../duplicates/replay.js'
import { decodeRecord } from '../record/codec.js'
import { isExpired } from '../record/decide.js'
import { recordId, UNSETTLED_LIST } from '../record/identity.js'
import { SEGMENT_BYTES } from '../record/pack.js'
import type { Completed } from '../record/record.js'
import { answerName, type Segments } from '../streams/segments.js'
import { entryOf } from './entry.js'
import type { ArchiveStorage } from './storage.js'

/** Moves expired envelopes from the store to the storage. */
export class ColdArchive implements Archive {
  readonly holdMs: number
  readonly storage: ArchiveStorage
  readonly records: Records
  readonly segments: Segments

  constructor(storage: ArchiveStorage, records: Records, segments: Segments, holdMs: number) {
    this.storage = storage
    this.records = records
    this.segments = segments
    this.holdMs = holdMs
  }

  /** It may run several times at once for one record, in any processes. */
  async keep(hash: string, record: Completed): Promise<void> {
    const entry = entryOf(hash, record, this.records.clock.now())
    if (entry.body !== 'stored') return this.storage.put(entry, [])
    try {
      const answer = await openAnswer(this.segments, hash, record, SEGMENT_BYTES)
      await this.storage.put(entry, answer.kind === 'whole' ? [answer.body] : answer.chunks)
    } catch (error) {
      if (!(error instanceof FormatError)) throw error
      // Segments are also gone once somebody else has archived them.
      if (!(await this.storage.has(entry))) await this.storage.put({ ...entry, body: 'damaged' }, [])
    }
    if (record.envelope.body.kind === 'segments') await this.segments.remove(answerName(hash, record.identity.owner))
  }

  /** Archives an operation and takes it out of the store, if its window has passed. */
  async collect(hash: string, head: Head | undefined): Promise<void> {
    const record = head && expiredRecord(head)
    if (!record) return
    await this.keep(hash, record)
    // A conflict means that the key was used again or erased, and whoever did that has seen to the archive.
    await this.records.tryWrite(recordId(hash), head.stamp, { label: 'archived', ...removal(UNSETTLED_LIST) })
  }
}

/** Throws a `FormatError` for a record that cannot be read. */
export function expiredRecord(head: Head): Completed | undefined {
  const record = decodeRecord(head.value)
  return record.state === 'completed' && isExpired(record, head.ageMs) ? record : undefined
}
