import { type Connection, Refused } from './connection.js'
import { type Info, readInfo, replicaLags } from './info.js'
import type { KeyGroup } from './keys.js'
import type { ReplicaRule } from './url.js'

/** A healthy replica answers every second. */
const MAX_LAG_SECONDS = 3

/**
 * Holds back the success of a write until a failover can no longer undo it.
 *
 * Under the rule `known`, a primary that has had a replica needs one from then on: a replica that is out of touch may
 * be the next primary. That fact is kept in Redis under the primary's identity, so that it outlasts restarts and does
 * not bind a promoted replica, which has nobody to fail over to.
 */
export class Replication {
  /** How many replicas must acknowledge a write now. */
  needed = 0
  /** Set while they do not. Nothing waits for them then. */
  problem: string | undefined
  readonly #connection: Connection
  readonly #rule: ReplicaRule
  readonly #waitMs: number
  /** Given by a cluster or by Sentinel. Without either, the replication id stands in. */
  readonly #identity: string | undefined
  readonly #remembered = new Set<KeyGroup>()
  #waiting: Promise<unknown> | undefined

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
      // Where failover is automatic, a replica counts from the moment it is there, not from the next look.
      if (this.#usable(await readInfo(this.#connection, 'replication')) === 0) return
      this.needed = 1
    }
    const needed = this.needed
    if (!this.problem && ((await this.#wait(needed)) as number) >= needed) return
    this.problem = this.#shortage()
    throw new Error(this.problem)
  }

  async observe(info: Info, groups: readonly KeyGroup[]): Promise<void> {
    const usable = info.connected_slaves === undefined ? Number.POSITIVE_INFINITY : this.#usable(info)
    if (typeof this.#rule === 'number') this.needed = this.#rule
    else this.needed = usable > 0 || (this.#rule === 'known' && (await this.#recall(info, groups))) ? 1 : 0
    if (this.#rule === 'known' && usable > 0) await this.#remember(info, groups)

    const { needed } = this
    const enough = usable >= needed && (!this.problem || needed === 0 || (await this.#caughtUp(needed)))
    this.problem = enough ? undefined : this.#shortage()
  }

  #usable(info: Info): number {
    return replicaLags(info).filter((lag) => this.#rule !== 'connected' || lag < MAX_LAG_SECONDS).length
  }

  /** Answers come in order, so a WAIT that is still unanswered was sent after every write that has been answered. */
  #wait(needed: number): Promise<unknown> {
    if (!this.#waiting) {
      const done = (): void => {
        this.#waiting = undefined
      }
      this.#waiting = this.#connection.send('wait', [`${needed}`, `${this.#waitMs}`])
      this.#waiting.then(done, done)
    }
    return this.#waiting
  }

  async #caughtUp(needed: number): Promise<boolean> {
    return ((await this.#connection.send('wait', [`${needed}`, '1'])) as number) >= needed
  }

  async #remember(info: Info, groups: readonly KeyGroup[]): Promise<void> {
    for (const group of groups.filter((group) => !this.#remembered.has(group))) {
      const reply = await this.#ask('set', [group.replicated, `${this.#identity ?? info.master_replid}`])
      if (reply !== undefined) this.#remembered.add(group)
    }
  }

  async #recall(info: Info, groups: readonly KeyGroup[]): Promise<boolean> {
    this.#remembered.clear()
    const replies = await Promise.all(groups.map((group) => this.#ask('get', [group.replicated])))
    const identity = this.#identity ?? info.master_replid
    return replies.some((reply) => reply === undefined || `${reply}` === identity)
  }

  /** Undefined when the server is full or loading, or the slot is on the move. */
  async #ask(name: string, args: readonly string[]): Promise<unknown> {
    try {
      return await this.#connection.send(name, args)
    } catch (error) {
      if (error instanceof Refused) return undefined
      throw error
    }
  }

  #shortage(): string {
    const who = this.needed === 1 ? 'no replica acknowledges' : `fewer than ${this.needed} replicas acknowledge`
    return `${who} the writes of Redis at ${this.#connection.server}, so a failover could lose them.`
  }
}
