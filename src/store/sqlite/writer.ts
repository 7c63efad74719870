import { Worker } from 'node:worker_threads'
import { APPLIED, type Change, type Swapped } from '../contract.js'
import { explain, steadyNow } from './faults.js'
import {
  pack,
  type Reply,
  type Request,
  restoreBuffers,
  type Task,
  type ThreadSetup,
  type Unapplied,
} from './messages.js'

// A thread runs only compiled code. This path leads to it from src/ as well as from dist/.
const THREAD = new URL('../../../dist/store/sqlite/thread.js', import.meta.url)
/** Requests that may wait for the thread. Past it they fail at once, so a hung disk cannot use up memory. */
const MAX_WAITING_REQUESTS = 1000

/** The event loop's side of the writing thread. The thread keeps the process alive only while a request is unanswered. */
export class Writer {
  readonly #setup: ThreadSetup
  readonly #timeoutMs: number
  readonly #waiting: ((reply: Reply) => void)[] = []
  #thread: Worker | undefined
  #closed: Promise<void> | undefined

  constructor(setup: ThreadSetup, timeoutMs: number) {
    this.#setup = setup
    this.#timeoutMs = timeoutMs
  }

  async open(): Promise<void> {
    await this.#request({ kind: 'open' })
  }

  async swap(changes: readonly Change[]): Promise<Swapped[]> {
    const answers = Array<Swapped>(changes.length).fill(APPLIED)
    const refused = (await this.#request({ kind: 'swap', ...pack(changes) })) as Unapplied
    for (const [index, answer] of refused) answers[index] = restoreBuffers(answer)
    return answers
  }

  sweep(): Promise<boolean> {
    return this.#request({ kind: 'sweep' }) as Promise<boolean>
  }

  /** Writes that are under way finish first. What is committed is safe, so a failure to tidy up is no error. */
  close(): Promise<void> {
    this.#closed ??= this.#stop()
    return this.#closed
  }

  async #stop(): Promise<void> {
    if (this.#thread) await this.#request({ kind: 'close' }).catch(() => {})
    await this.#thread?.terminate()
  }

  #request(task: Task): Promise<Reply> {
    return new Promise((resolve, reject) => {
      if (this.#closed) throw explain(this.#setup.path, 'it has been closed')
      if (this.#waiting.length >= MAX_WAITING_REQUESTS) {
        throw explain(this.#setup.path, `${MAX_WAITING_REQUESTS} batches are waiting for the disk`)
      }
      this.#thread ??= this.#start()
      const request: Request = { deadline: steadyNow() + this.#timeoutMs, ...task }
      this.#thread.postMessage(request, task.kind === 'swap' ? [task.bytes] : [])
      this.#waiting.push((reply) => (reply instanceof Error ? reject(reply) : resolve(reply)))
      this.#thread.ref()
    })
  }

  /** If the thread dies, the outcome of its unanswered requests is unknown, and the next request starts another. */
  #start(): Worker {
    // The flags of the host program, such as its loaders, are not meant for this thread.
    const thread = new Worker(THREAD, { workerData: this.#setup, execArgv: [] })
    let failure: unknown = 'its writing thread has stopped'
    thread.on('message', ({ replies }: { replies: Reply[] }): void => {
      for (const reply of replies) this.#waiting.shift()?.(reply)
      if (this.#waiting.length === 0) thread.unref()
    })
    thread.on('error', (error: unknown): void => {
      failure = error
    })
    thread.on('exit', (): void => {
      this.#thread = undefined
      for (const settle of this.#waiting.splice(0)) settle(explain(this.#setup.path, failure))
    })
    return thread
  }
}
