import { once } from 'node:events'
import { dirname, join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { Worker } from 'node:worker_threads'
import { WorkQueue } from '../../base/async/queue.js'
import { bufferOf } from '../../base/bytes.js'
import { type MemoryPool, memory } from '../../base/memory.js'
import { messageOf, type Refusal } from '../../errors.js'
import { Content } from '../content.js'
import { JsonTooDeepError } from '../json/canonical.js'
import { MEDIUM_BYTES } from './arrival.js'
import { Findings, type Question, Unanswered } from './inspection.js'
import { type Order, type Result, Session } from './session.js'

/** The thread's copy of a body, its text, and what is built from that, for each byte of the body. */
const WORKING_BYTES_PER_BYTE = 4
/** A thread that has grown past this is replaced. That frees its garbage at once, and it would seldom collect it. */
const MAX_THREAD_BYTES = 64 * 1024 * 1024
const IDLE_MS = 10_000
const YOUNG_GENERATION_MB = 12

/** One large body, while a thread has it. */
export class LargeBody {
  readonly #order: (order: Order) => Promise<Result>
  #bytes: Buffer

  constructor(bytes: Buffer, order: (order: Order) => Promise<Result>) {
    this.#bytes = bytes
    this.#order = order
  }

  /** From here on the body is its inflated form, unless that is refused. */
  async inflate(coding: string, limitBytes: number): Promise<Buffer | Refusal> {
    const { inflated, error } = await this.#order({ kind: 'inflate', coding, limitBytes })
    if (!inflated) throw error
    if (!(inflated instanceof Uint8Array)) return inflated
    this.#bytes = bufferOf(inflated)
    return this.#bytes
  }

  /** Calls `examine` again each time that it has stopped at an inspection, so `examine` must have no effects. */
  async examine<Outcome>(examine: (content: Content) => Outcome): Promise<Outcome> {
    const findings = new Findings()
    const content = new Content(this.#bytes, findings)
    for (;;) {
      try {
        const outcome = examine(content)
        findings.open = false
        return outcome
      } catch (error) {
        if (!(error instanceof Unanswered)) throw error
        await this.#ask(error.question, findings)
      }
    }
  }

  async #ask(question: Question, findings: Findings): Promise<void> {
    const { value, tooDeep, error } = await this.#order({ kind: 'ask', question })
    findings.set(question, tooDeep ? { error: new JsonTooDeepError() } : error ? { error } : { value })
  }
}

/** A thread that takes one body at a time. It starts when it is needed, and never keeps the process alive while idle. */
class Examiner {
  readonly #pool: MemoryPool
  readonly #queue = new WorkQueue(1)
  #thread: Worker | undefined
  /** Takes the thread's place where that cannot start. */
  #local: Session | undefined
  #idle: NodeJS.Timeout | undefined

  constructor(pool: MemoryPool) {
    this.#pool = pool
  }

  run<Outcome>(bytes: Buffer, mostBytes: number, work: (body: LargeBody) => Promise<Outcome>): Promise<Outcome> {
    return this.#queue.run(async () => {
      clearTimeout(this.#idle)
      if (!this.#thread && !this.#local) await this.#start()
      this.#thread?.ref()
      this.#pool.take(WORKING_BYTES_PER_BYTE * mostBytes)
      try {
        await this.#order({ kind: 'open', bytes })
        return await work(new LargeBody(bytes, (order) => this.#order(order)))
      } finally {
        await this.#rest()
        this.#pool.give(WORKING_BYTES_PER_BYTE * mostBytes)
      }
    })
  }

  async #order(order: Order): Promise<Result> {
    const thread = this.#thread
    if (this.#local) return new Promise(setImmediate).then(() => (this.#local as Session).obey(order))
    if (!thread) throw new Error('The thread that reads large bodies has stopped.')
    if (order.kind === 'open') {
      const bytes = new Uint8Array(order.bytes)
      thread.postMessage({ kind: 'open', bytes }, [bytes.buffer])
    } else thread.postMessage(order)
    return (await once(thread, 'message'))[0]
  }

  async #rest(): Promise<void> {
    const { value: threadBytes } = await this.#order({ kind: 'close' }).catch((): Result => ({}))
    this.#thread?.unref()
    if (Number(threadBytes) > MAX_THREAD_BYTES) await this.#stop()
    else this.#idle = setTimeout(() => this.#stop(), IDLE_MS).unref()
  }

  async #stop(): Promise<void> {
    const thread = this.#thread
    this.#thread = undefined
    await thread?.terminate()
  }

  async #start(): Promise<void> {
    try {
      // A thread runs only compiled code. This path leads to it from src/ too, and bundlers leave it alone.
      const file = join(dirname(fileURLToPath(import.meta.url)), '../../../dist/http/body/thread.js')
      // The flags of the host program, such as its loaders, are not meant for this thread.
      const thread = new Worker(file, {
        execArgv: [],
        resourceLimits: { maxYoungGenerationSizeMb: YOUNG_GENERATION_MB },
      })
      thread.on('error', () => {
        if (this.#thread === thread) this.#thread = undefined
      })
      await once(thread, 'message')
      this.#thread = thread
    } catch (error) {
      // A process that is out of threads for the moment may have one for the next body.
      if (Object(error).code === 'ERR_WORKER_INIT_FAILED') throw error
      this.#local = new Session()
      process.emitWarning(
        `Onceward reads large bodies on the main thread, because its own cannot start: ${messageOf(error)}. If a bundler has taken in the onceward package, mark it as external.`,
      )
    }
  }
}

// Two of them, so that a body of a few hundred kilobytes does not queue behind one of many megabytes.
const medium = new Examiner(memory.mediumBodies)
const large = new Examiner(memory.largeBodies)

/** Gives a body to a thread, when its turn has come. `mostBytes` is the most that it can be once inflated. */
export function onThread<Outcome>(
  bytes: Buffer,
  mostBytes: number,
  work: (body: LargeBody) => Promise<Outcome>,
): Promise<Outcome> {
  return (mostBytes > MEDIUM_BYTES ? large : medium).run(bytes, mostBytes, work)
}
