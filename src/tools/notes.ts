import type { Engine } from '../engine/engine.js'
import { ifReadable } from '../errors.js'
import type { Head } from '../store/contract.js'
import { Format } from '../store/format.js'
import { digestOf } from './call.js'

const PREFIX = 'tool-note:'
const FORMAT = new Format<unknown>('A note on a tool call', 1)

/**
 * Small records of what an agent has seen, for when its conversation no longer shows it. They hold digests and counts.
 * A lost note can only make a call be replayed, never run again, so a write that fails is ignored.
 */
export class Notes {
  readonly #engine: Engine
  readonly #scope: string
  readonly #ttlMs: number

  constructor(engine: Engine, tenant: string | undefined, scope: string, ttlMs: number) {
    this.#engine = engine
    this.#scope = digestOf(engine.namespace, tenant, scope)
    this.#ttlMs = ttlMs
  }

  async read<Note>(name: readonly unknown[]): Promise<Note | undefined> {
    return noteIn<Note>(await this.#engine.records.read(this.idOf(name)))
  }

  /** `edit` may run several times, and gives `undefined` to leave the note as it is. */
  async write<Note>(name: readonly unknown[], edit: (note: Note | undefined) => Note | undefined): Promise<void> {
    await this.#engine.records
      .update(this.idOf(name), (head) => {
        const note = edit(noteIn<Note>(head))
        return note === undefined ? undefined : { value: FORMAT.encode(note), ttlMs: this.#ttlMs }
      })
      .catch(() => {})
  }

  idOf(name: readonly unknown[]): string {
    return PREFIX + digestOf(this.#scope, ...name)
  }
}

function noteIn<Note>(head: Head | undefined): Note | undefined {
  return head && ifReadable(() => FORMAT.decode(head.value).fields as Note)
}
