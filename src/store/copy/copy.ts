import { DAY_MS } from '../../base/units.js'
import type { Scanned, Store } from '../contract.js'
import { PROBE_PREFIX } from '../probe.js'
import { CopyEnd, type Snapshot, TIME_SLACK_MS } from './snapshot.js'
import { Transfer } from './transfer.js'

/** Starts the id of the record that a verified copy leaves in the target. Its age is that of the verification. */
const RECEIPT_PREFIX = 'copied:'
const RECEIPT_TTL_MS = 400 * DAY_MS
const PAGES_AT_ONCE = 4
/** For each page. Such a record holds up to two calls' worth of parts in memory. */
const RECORDS_WITH_PARTS_AT_ONCE = 8
/** The first verification repairs what it finds, so a second one tells damage from a source that is still in use. */
const MAX_VERIFICATIONS = 2
const MAX_EXAMPLES = 5

export type CopyPhase = 'checking the target' | 'copying' | 'verifying'

export interface CopyOptions {
  readonly timeoutMs: number
  /** The source is still in use: copy, and do not verify. */
  readonly live?: boolean | undefined
  /** Replace a record that was written in the target when the source's is newer. */
  readonly overwrite?: boolean | undefined
  readonly onProgress?: ((phase: CopyPhase, records: number) => void) | undefined
}

export interface CopyReport {
  /** Whether a last pass found the target complete, byte for byte, and changed nothing. */
  verified: boolean
  /** Records in the source. */
  records: number
  copied: number
  /** Earlier copies whose original has been deleted since. */
  removed: number
  /** Records left alone because the target has changed or deleted them since the source last did. */
  kept: number
  /** Records that were written in both stores, and later in the source. */
  conflicts: number
  /** Records that the last pass had to write. */
  changed: number
  /** A few ids of those in conflict or changed. */
  examples: string[]
}

/**
 * Copies every record, with its parts, due time, age and remaining TTL. Run again, it writes only what differs, so it
 * resumes an interrupted copy and catches up with a live source. It only reads the source.
 */
export function copyStore(from: Store, to: Store, options: CopyOptions): Promise<CopyReport> {
  return new StoreCopy(from, to, options).run()
}

function isData({ id }: Scanned): boolean {
  return !id.startsWith(PROBE_PREFIX) && !id.startsWith(RECEIPT_PREFIX)
}

class StoreCopy {
  readonly #source: CopyEnd
  readonly #target: CopyEnd
  readonly #transfer: Transfer
  readonly #options: CopyOptions
  readonly #receiptId: string
  readonly #report: CopyReport = {
    verified: false,
    records: 0,
    copied: 0,
    removed: 0,
    kept: 0,
    conflicts: 0,
    changed: 0,
    examples: [],
  }
  /** When the copy was verified, by `performance.now()`, if gateways have used the target since. */
  #movedAt: number | undefined

  constructor(from: Store, to: Store, options: CopyOptions) {
    this.#source = new CopyEnd(from, options.timeoutMs)
    this.#target = new CopyEnd(to, options.timeoutMs)
    this.#transfer = new Transfer(this.#source, this.#target)
    this.#options = options
    this.#receiptId = RECEIPT_PREFIX + this.#transfer.tag
  }

  async run(): Promise<CopyReport> {
    const report = this.#report
    await this.#noticeMove()
    await this.#pass('copying')
    // A source that has been emptied must not empty its copy.
    if (report.records === 0) return report
    if (this.#movedAt === undefined) await this.#prune()
    for (let round = 0; round < MAX_VERIFICATIONS && !this.#options.live; round++) {
      const startedAt = performance.now()
      await this.#pass('verifying')
      if (report.changed > 0) continue
      report.verified = report.conflicts === 0
      if (report.verified && this.#movedAt === undefined) await this.#leaveReceipt(startedAt)
      break
    }
    return report
  }

  /** After a move, a record that the target lacks may have been deleted there, and must not come back. */
  async #noticeMove(): Promise<void> {
    const receipt = await this.#target.records.read(this.#receiptId)
    if (!receipt) return
    const verifiedAt = performance.now() - receipt.ageMs
    await this.#eachPage(this.#target, 'checking the target', async (page) => {
      const now = performance.now()
      if (page.some((head) => !this.#isCopy(head) && now - head.ageMs > verifiedAt)) this.#movedAt = verifiedAt
    })
  }

  async #leaveReceipt(startedAt: number): Promise<void> {
    const receipt = { value: Buffer.from(this.#source.records.store.name), ttlMs: RECEIPT_TTL_MS }
    await this.#target.records.update(this.#receiptId, () => ({
      ...receipt,
      ageMs: Math.ceil(performance.now() - startedAt),
    }))
  }

  async #prune(): Promise<void> {
    await this.#eachPage(this.#target, 'checking the target', async (page) => {
      const ids = page.filter((head) => this.#isCopy(head)).map(({ id }) => id)
      const originals = await Promise.all(ids.map((id) => this.#source.records.read(id)))
      const orphans = await this.#target.snapshots(ids.filter((_, index) => !originals[index]))
      const doomed = orphans.filter((orphan) => orphan && this.#isCopy(orphan)) as Snapshot[]
      await Promise.all(doomed.map((orphan) => this.#transfer.remove(orphan)))
      this.#report.removed += doomed.length
    })
  }

  async #pass(phase: 'copying' | 'verifying'): Promise<void> {
    Object.assign(this.#report, { records: 0, kept: 0, conflicts: 0, changed: 0, examples: [] })
    await Promise.all([this.#source.findLists(), this.#target.findLists()])
    await this.#eachPage(this.#source, phase, async (page) => {
      const ids = page.map(({ id }) => id)
      const [originals, copies] = await Promise.all([this.#source.snapshots(ids), this.#target.snapshots(ids)])
      const pairs = originals.flatMap((original, index) => (original ? { original, copy: copies[index] } : []))
      const sync = ({ original, copy }: (typeof pairs)[number]): Promise<void> =>
        this.#sync(original, copy, phase === 'verifying')
      this.#report.records += pairs.length
      await Promise.all(pairs.filter(({ original }) => original.parts.length === 0).map(sync))
      await inParallel(
        pairs.filter(({ original }) => original.parts.length > 0),
        RECORDS_WITH_PARTS_AT_ONCE,
        sync,
      )
    })
  }

  async #sync(original: Snapshot, copy: Snapshot | undefined, everyByte: boolean): Promise<void> {
    const report = this.#report
    if (copy && (await this.#transfer.matches(original, copy, everyByte))) return
    const writtenAt = original.at - original.ageMs
    const foreign = copy !== undefined && !this.#isCopy(copy)
    const superseded = foreign ? copy.at - copy.ageMs >= writtenAt : !copy && writtenAt < (this.#movedAt ?? -Infinity)
    if (superseded) return void report.kept++
    if (foreign && !this.#options.overwrite) return this.#note('conflicts', original)
    if (await this.#transfer.write(original, copy)) report.copied++
    // A record at the end of its life may expire in one store a moment before the other.
    if (copy || original.ttlMs > TIME_SLACK_MS || original.ageMs < TIME_SLACK_MS) this.#note('changed', original)
  }

  #note(count: 'conflicts' | 'changed', { id }: Snapshot): void {
    const report = this.#report
    report[count]++
    if (report.examples.length < MAX_EXAMPLES) report.examples.push(id)
  }

  #isCopy({ stamp }: Pick<Scanned, 'stamp'>): boolean {
    return stamp.startsWith(this.#transfer.tag)
  }

  #eachPage(end: CopyEnd, phase: CopyPhase, work: (page: Scanned[]) => Promise<void>): Promise<void> {
    let done = 0
    return inParallel(end.records.store.scan(''), PAGES_AT_ONCE, async (page) => {
      await work(page.filter(isData))
      done += page.length
      this.#options.onProgress?.(phase, done)
    })
  }
}

/** Works through `items`, `width` at a time. After a failure it starts no more, and rejects once the rest have ended. */
async function inParallel<Item>(
  items: Iterable<Item> | AsyncIterable<Item>,
  width: number,
  work: (item: Item) => Promise<void>,
): Promise<void> {
  // The workers share one generator, which one worker's failure closes for all.
  const shared = (async function* (): AsyncGenerator<Item> {
    yield* items
  })()
  const worker = async (): Promise<void> => {
    for await (const item of shared) await work(item)
  }
  for (const result of await Promise.allSettled(Array.from({ length: width }, worker))) {
    if (result.status === 'rejected') throw result.reason
  }
}
