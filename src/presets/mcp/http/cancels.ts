import { repeat } from '../../../base/async/background.js'
import { digest } from '../../../engine/record/identity.js'
import type { Head } from '../../../store/contract.js'
import { Format } from '../../../store/format.js'
import { type Records, removal } from '../../../store/records.js'
import type { ToolCall } from '../call.js'
import type { ToolPolicy } from '../policy.js'
import { isTimeout } from '../protocol.js'

const PREFIX = 'm:c:'
const POLL_MS = 100
/** With many calls under way, their notes are read less often, so that they cost under 1,000 reads a second. */
const POLL_MS_PER_CALL = 1
const NOTE_TTL_MS = 3_600_000

interface Note {
  /** Whether a person's cancel is to stop the tool. */
  readonly stoppable: boolean
  /** Set when the cancel has come: whether it was passed on to the server. */
  readonly stopped?: boolean
}

const FORMAT = new Format<Note>('The note of an open tool call', 1)

/**
 * A cancel is a request of its own, and so may reach another worker or instance than its call did. Each call that is
 * still open after a moment leaves a note in the store. Whoever gets the cancel marks the note, and the owner reads it.
 */
export class CancelRelay {
  /** Stops polling, and waits for the poll that is under way. */
  readonly close: () => Promise<void>
  readonly #records: Records
  readonly #policy: ToolPolicy
  /** The open calls, and whether each has its note. */
  readonly #calls = new Map<ToolCall, boolean>()
  #polledAt = 0

  constructor(records: Records, policy: ToolPolicy) {
    this.#records = records
    this.#policy = policy
    this.close = repeat(records.clock, POLL_MS, () => this.#poll())
  }

  watch(call: ToolCall): void {
    this.#calls.set(call, false)
    void call.ended.then(() => this.#calls.get(call) || this.#calls.delete(call))
  }

  /** For a cancel of a request that is not open here. Resolves to whether the server is to hear of it. */
  async relay(connection: string, id: string, reason: unknown): Promise<boolean> {
    let stopped = true
    const mark = (head: Head | undefined): { value: Buffer; ttlMs: number } | undefined => {
      const note = head && FORMAT.decode(head.value).fields
      stopped = !note || (note.stoppable && !isTimeout(reason))
      return note && { value: FORMAT.encode({ ...note, stopped }), ttlMs: NOTE_TTL_MS }
    }
    await this.#records.update(noteId(connection, id), mark).catch(() => {})
    return stopped
  }

  async #poll(): Promise<void> {
    const now = this.#records.clock.monotonic()
    if (now - this.#polledAt < this.#calls.size * POLL_MS_PER_CALL) return
    this.#polledAt = now
    // After a failure the next round tries again.
    await Promise.allSettled([...this.#calls].map(([call, noted]) => this.#look(call, noted)))
  }

  async #look(call: ToolCall, noted: boolean): Promise<void> {
    const { connection, request } = call.incoming
    const id = noteId(connection, request.id as string)
    if (call.cancelled || !this.#policy.callsWith(connection, request.id).includes(call)) {
      this.#calls.delete(call)
      if (noted) await this.#records.update(id, () => removal())
    } else if (noted) {
      const head = await this.#records.read(id)
      const stopped = head && FORMAT.decode(head.value).fields.stopped
      if (stopped !== undefined) call.cancel(stopped)
    } else {
      this.#calls.set(call, true)
      const value = FORMAT.encode({ stoppable: this.#policy.stops(call, undefined) })
      await this.#records.update(id, () => ({ value, ttlMs: NOTE_TTL_MS }))
    }
  }
}

function noteId(connection: string, id: string): string {
  return PREFIX + digest(`${connection} ${id}`)
}
