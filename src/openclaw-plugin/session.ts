import { randomUUID } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { rm } from 'node:fs/promises'
import { join } from 'node:path'
import { z } from 'zod'
import { listDurable, removeIfOlder, writeDurably } from '../base/files.js'
import { DEFAULT_POLICY } from '../engine/record/record.js'
import { messageOf } from '../errors.js'
import { type UnseenCall, UnseenCalls } from '../presets/openclaw/tools/unseen-calls.js'
import { digestOf, type ToolCall } from '../tools/call.js'
import { RunCounts } from '../tools/run-counts.js'

/** With the tool and its arguments, this names a call's operation. */
export type CallName = Pick<ToolCall, 'scope' | 'answered'>

const savedCall = z.object({
  note: z.object({ scope: z.string(), answered: z.number() }),
  steps: z.number().exactOptional(),
  warned: z.boolean().exactOptional(),
  held: z.boolean().exactOptional(),
})
const savedSession = z.object({ version: z.literal(1), calls: z.array(z.tuple([z.string(), savedCall])) })
const textFor = (calls: UnseenCalls<CallName>): string => JSON.stringify({ version: 1, calls })
const NOTHING = textFor(new UnseenCalls())

/**
 * One of OpenClaw's sessions. Its unseen calls are kept in a file, so that after a restart a repeat gets the name of the
 * first call. The file holds digests and no arguments, and is there only while a call is unseen.
 */
export class Session {
  readonly unseen: UnseenCalls<CallName>
  /** What new calls are numbered in. */
  #scope: string = randomUUID()
  #counts = new RunCounts()
  readonly #path: string
  #saved: string
  #queue: Promise<unknown> = Promise.resolve()

  /** Reads synchronously, as the hook on the transcript must. */
  constructor(folder: string, key: string, warn: (message: string) => void) {
    this.#path = join(folder, `${digestOf(key)}.json`)
    this.unseen = new UnseenCalls(load(this.#path, warn))
    this.#saved = textFor(this.unseen)
  }

  /** Numbers new calls from 0 again. In a scope that was used before, they repeat the calls that were made in it. */
  enter(scope: string = randomUUID()): void {
    this.#scope = scope
    this.#counts = new RunCounts()
  }

  /** The unseen call that this one repeats, or else a new one. */
  callFor(identity: string): UnseenCall<CallName> {
    const first = this.unseen.get(identity)
    if (first) return first
    const answered = this.#counts.answered(identity)
    this.#counts.note(identity, answered)
    return this.unseen.add(identity, { scope: this.#scope, answered })
  }

  /** Resolves when the file has the unseen calls as they are now. */
  save(): Promise<void> {
    const saved = this.#queue.then(async () => {
      const text = textFor(this.unseen)
      if (text === this.#saved) return
      await (text === NOTHING ? rm(this.#path, { force: true }) : writeDurably(this.#path, text))
      this.#saved = text
    })
    this.#queue = saved.catch(() => undefined)
    return saved
  }
}

function load(path: string, warn: (message: string) => void): [string, UnseenCall<CallName>][] {
  try {
    return savedSession.parse(JSON.parse(readFileSync(path, 'utf8'))).calls
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ENOENT') {
      warn(`${path} cannot be read, so a call from before the restart may run again: ${messageOf(error)}`)
    }
    return []
  }
}

/** Removes the files of sessions that never went on, once their operations have expired. */
export async function removeStale(folder: string): Promise<void> {
  for (const name of await listDurable(folder, '.json')) await removeIfOlder(join(folder, name), DEFAULT_POLICY.doubtMs)
}
