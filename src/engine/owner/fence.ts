import type { Head } from '../../store/contract.js'
import type { EngineContext } from '../context.js'
import { changeTo, type Extras } from '../record/change.js'
import { decodeRecord } from '../record/codec.js'
import type { ClaimIdentity, OperationRecord } from '../record/record.js'

/** Only an owner's own renewals and the odd operator write to its record, so a few tries always do. */
const MAX_TRIES = 20

/** What an owner knows of its record. `writeFenced` keeps it up to date. */
export interface Hold {
  readonly hash: string
  identity: ClaimIdentity
  stamp: string | undefined
  /** The head that ended the claim. */
  last?: Head | undefined
}

/**
 * Writes an operation's next state, unless another owner or an operator has taken the record.
 * Resolves to the owner's record as it now stands, or to `undefined` when the owner is superseded.
 * It can be repeated after any failure: an owner's settled record is never written again.
 */
export async function writeFenced(
  context: EngineContext,
  hold: Hold,
  next: (identity: ClaimIdentity) => OperationRecord | undefined,
  extras: Extras,
): Promise<OperationRecord | undefined> {
  for (let tries = 0; tries < MAX_TRIES; tries++) {
    const record = next(hold.identity)
    if (!record) return undefined
    const change = changeTo(hold.hash, hold.stamp, record, extras)
    const result = await context.records.swap(change)
    if (result.kind !== 'conflict') {
      hold.stamp = change.stamp
      if (record.state === 'running') return record
      hold.last = { stamp: change.stamp, value: change.value, ageMs: 0 }
      context.watcher.publish(change)
      return record
    }
    const found = result.head && decodeRecord(result.head.value)
    if (found?.identity.owner === hold.identity.owner) {
      if (found.state === 'completed' || found.state === 'released') return found
      hold.identity = found.identity
    } else if (!isVacant(found)) return undefined
    hold.stamp = result.head?.stamp
  }
  throw new Error(`operation ${hold.hash} kept changing while its owner wrote to it`)
}

// Taking a record from its owner always leaves it fenced. If it is simply free, the store has lost the claim, and
// writing it back prevents a second effect.
function isVacant(found: OperationRecord | undefined): boolean {
  return !found || (found.state === 'released' && !found.identity.fenced && !found.movedTo)
}
