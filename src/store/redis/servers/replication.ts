import { SingleFlight } from '../../../base/async/background.js'
import type { KeyGroup } from '../keys.js'
import type { ReplicaRule } from '../url.js'
import { type Connection, ErrorReply } from './connection.js'
import { type Info, readInfo, replicaLags } from './info.js'

/** A healthy replica answers every second. */
const MAX_LAG_SECONDS = 3

/**
 * Reports a write as done only once a failover can no longer undo it.
 *
 * Under the rule `known`, a primary that has had a replica needs one from then on: a replica that is out of touch may
 * be the next primary. That fact is kept in Redis under the primary's identity, so that it outlasts restarts and does
 * not bind a promoted replica, which has nobody to fail over to.
 */
export class Replication {
  /** How many replicas must acknowledge a write now. */
  needed = 0
  /** Set while too few replicas answer. Writes then fail at once and do not wait. */
  problem: string | undefined
  readonly #connection: Connection
  readonly #rule: ReplicaRule
  readonly #waitMs: number
  /** Given by a cluster or by Sentinel. Without either, the replication id stands in. */
  readonly #identity: string | undefined
  readonly #waiting = new SingleFlight<unknown>()
  #groups: readonly KeyGroup[] = []

  constructor(connection: Connection, rule: ReplicaRule, waitMs: number, identity: string | undefined) {
    this.#connection = connection
    this.#rule = rule
    this.#waitMs = waitMs
    this.#identity = identity
  }

  /** False when a write counts as soon as the primary has it. */
  get mustConfirm(): boolean {
    return this.needed > 0 || (this.#identity !== undefined && this.#rule !== 0)
  }

  /** Resolves when enough replicas have every write that this connection has had an answer to. */
  async confirm(): Promise<void> {
    if (this.needed === 0) {
      // Where failover is automatic, a replica counts from the moment it is there, not from the next inspection.
      const info = await readInfo(this.#connection, 'replication')
      if (this.#usable(info) === 0) return
      await this.observe(info, this.#groups)
    }
    const needed = Math.max(1, this.needed)
    if (!this.problem && ((await this.#wait(needed)) as number) >= needed) return
    this.problem = this.#shortage()
    throw new Error(this.problem)
  }

  async observe(info: Info, groups: readonly KeyGroup[]): Promise<void> {
    this.#groups = groups
    const usable = info.connected_slaves === undefined ? Number.POSITIVE_INFINITY : this.#usable(info)
    const known =
      this.#rule === 'known' && (await this.#hasHadReplica(`${this.#identity ?? info.master_replid}`, usable > 0))
    const needed = typeof this.#rule === 'number' ? this.#rule : Number(known || usable > 0)
    this.needed = needed
    const enough = usable >= needed && (!this.problem || needed === 0 || (await this.#caughtUp(needed)))
    this.problem = enough ? undefined : this.#shortage()
  }

  #usable(info: Info): number {
    return replicaLags(info).filter((lag) => this.#rule !== 'connected' || lag < MAX_LAG_SECONDS).length
  }

  /** Answers come in order, so a WAIT that is still unanswered was sent after every write that has been answered. */
  #wait(needed: number): Promise<unknown> {
    return this.#waiting.run(() => this.#connection.send('wait', [`${needed}`, `${this.#waitMs}`]))
  }

  async #caughtUp(needed: number): Promise<boolean> {
    return ((await this.#connection.send('wait', [`${needed}`, '1'])) as number) >= needed
  }

  /** Whether this primary is on record as having had a replica. If it has one now, that goes on record. */
  async #hasHadReplica(identity: string, hasReplica: boolean): Promise<boolean> {
    const recall = async ({ replicated }: KeyGroup): Promise<boolean> => {
      try {
        const known = `${await this.#connection.send('get', [replicated])}` === identity
        if (hasReplica && !known) await this.#connection.send('set', [replicated, identity])
        return known
      } catch (error) {
        // The server is full, or the slot is on the move: keep the last answer.
        if (error instanceof ErrorReply) return this.needed > 0
        throw error
      }
    }
    return (await Promise.all(this.#groups.map(recall))).includes(true)
  }

  #shortage(): string {
    const who = this.needed === 1 ? 'no replica acknowledges' : `fewer than ${this.needed} replicas acknowledge`
    return `${who} the writes of Redis at ${this.#connection.server}, so a failover could lose them.`
  }
}
