import { FormatError } from '../../errors.js'
import type { Head } from '../../store/contract.js'
import { type Records, removal } from '../../store/records.js'
import { newStamp } from '../../store/stamp.js'
import { changeTo } from '../record/change.js'
import { decodeRecord } from '../record/codec.js'
import { doubtIn, isExpired, isLapsed } from '../record/decide.js'
import { NO_DESCRIPTION } from '../record/description.js'
import { recordId } from '../record/identity.js'
import { KEPT_LIST, KEPT_PREFIX } from '../record/kept.js'
import {
  BLANK_IDENTITY,
  type ClaimIdentity,
  DEFAULT_POLICY,
  type InDoubt,
  type OperationRecord,
  type Resolution,
  redacted,
} from '../record/record.js'
import { answerName, type Segments } from '../streams/segments.js'
import { attemptName, isResolvable, OperatorError, resolved, staleOperation } from './resolution.js'

export function missingOperation(hash: string): OperatorError {
  return new OperatorError(`There is no operation ${hash}. It may have expired.`)
}

type Step = (record: OperationRecord, ageMs: number) => OperationRecord

/** The ways in which a person settles or erases an operation. Each one goes through the record's stamp. */
export class Operator {
  readonly #records: Records
  readonly #segments: Segments
  readonly #holdMs: number

  constructor(records: Records, segments: Segments, holdMs: number = 0) {
    this.#records = records
    this.#segments = segments
    this.#holdMs = holdMs
  }

  /** Settles an operation in doubt, or overrules a stored failure. `attempt` is the `attemptName` that the verdict is about. */
  resolve(hash: string, resolution: Resolution, attempt?: string): Promise<void> {
    const step: Step = (record, ageMs) => {
      if (attempt !== undefined && attempt !== attemptName(record)) throw staleOperation(hash)
      if (isResolvable(record, ageMs)) return resolved(record.identity, resolution, this.#records.clock.now())
      throw new OperatorError(
        `Operation ${hash} is ${record.state}, and only one in doubt can be resolved, or one that failed.`,
      )
    }
    return this.#apply(
      hash,
      `resolved-${resolution.outcome}`,
      step,
      attempt === undefined ? missingOperation : staleOperation,
    )
  }

  /** Removes the answer and keeps the key used. An answer that is still to come, or in a journal, is not kept. */
  redact(hash: string): Promise<void> {
    return this.#apply(hash, 'redacted', (record, ageMs) => {
      const identity = { ...record.identity, redacted: true }
      if (record.state === 'completed') {
        return {
          state: 'completed',
          identity: aged({ ...identity, description: NO_DESCRIPTION }, ageMs),
          envelope: redacted(record.envelope),
        }
      }
      refuseWhileRunning(hash, record, ageMs)
      return { ...(doubtIn(record, ageMs) as InDoubt), identity }
    })
  }

  /** Erases the operation, so that its key is new again. It is also the way out for a damaged record. */
  async forget(hash: string): Promise<void> {
    // The tombstone holds no data of the operation. It stops late writes from the old owner and from its journal.
    const tombstone = ({ ttlMs, graceMs }: Pick<ClaimIdentity, 'ttlMs' | 'graceMs'>): OperationRecord => ({
      state: 'released',
      identity: { ...BLANK_IDENTITY, owner: newStamp(), fenced: true, ttlMs, graceMs },
    })
    try {
      await this.#apply(hash, 'forgotten', (record, ageMs) => {
        // Unfinished steps stay `running` with no process at work on them, so they can be erased.
        if (!(record.state === 'running' && record.resumable)) refuseWhileRunning(hash, record, ageMs)
        return tombstone(record.identity)
      })
    } catch (error) {
      if (!(error instanceof FormatError)) throw error
      const extras = { clear: true, label: 'forgotten' }
      await this.#records.update(recordId(hash), () => changeTo(hash, undefined, tombstone(DEFAULT_POLICY), extras))
    }
    await this.#records.update(KEPT_PREFIX + hash, (kept) => kept && removal(KEPT_LIST))
  }

  async #apply(
    hash: string,
    label: string,
    step: Step,
    whenFree: typeof missingOperation = missingOperation,
  ): Promise<void> {
    let owner = ''
    await this.#records.update(recordId(hash), (head: Head | undefined) => {
      const record = head && decodeRecord(head.value)
      if (!head || !record || record.state === 'released' || (isExpired(record, head.ageMs) && !this.#holdMs)) {
        throw whenFree(hash)
      }
      owner = record.identity.owner
      return changeTo(hash, head.stamp, step(record, head.ageMs), { clear: true, label, holdMs: this.#holdMs })
    })
    await this.#segments.remove(answerName(hash, owner))
  }
}

function refuseWhileRunning(hash: string, record: OperationRecord, ageMs: number): void {
  if (record.state === 'running' && !isLapsed(record, ageMs)) {
    throw new OperatorError(`Operation ${hash} is still running. Try again when it has finished.`)
  }
}

/** A write restarts a record's age, so the window is shortened by the time that has passed. */
function aged(identity: ClaimIdentity, ageMs: number): ClaimIdentity {
  const ttlMs = Math.max(0, Math.round(identity.ttlMs - ageMs))
  return { ...identity, ttlMs, graceMs: Math.max(0, Math.round(identity.ttlMs + identity.graceMs - ageMs) - ttlMs) }
}
