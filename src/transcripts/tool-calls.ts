import { digest } from '../engine/record/identity.js'
import { canonicalJson } from '../http/json/canonical.js'
import { type Fields, fieldsOf, textOf } from '../presets/openclaw/protocol.js'
import { argumentsThatCount, isSend, mayHaveEffect } from '../presets/openclaw/tools/effects.js'
import { callsIn, kindOf, textIn } from '../presets/openclaw/tools/messages.js'
import { UnseenCalls } from '../presets/openclaw/tools/unseen-calls.js'
import type { Analysis, ObservedCall } from './analysis.js'
import type { CronRun } from './cron-runs.js'

/** How a call that Onceward's plugin or another has blocked looks, where `tool_call` passes its result on as text. */
const BLOCKED = /"status":\s*"blocked"/

/** Finds the tool calls in one transcript that repeat a call whose result the model had not seen. */
export class ToolCalls {
  readonly #analysis: Analysis
  readonly #session: string
  /** Each with where the first call is. */
  readonly #unseen = new UnseenCalls<string>()
  /** The calls of the last step, by id. One counts when its result shows that it ran. */
  readonly #step = new Map<unknown, { readonly call: ObservedCall; readonly repeats: string | undefined }>()
  #cronRun: CronRun | undefined

  constructor(analysis: Analysis, session: string) {
    this.#analysis = analysis
    this.#session = session
  }

  read(message: Fields, where: string, at: number | undefined): void {
    this.#unseen.read(message)
    const kind = kindOf(message)
    const job = kind === 'prompt' ? textOf(fieldsOf(message.provenance).jobId) : undefined
    if (job && at !== undefined) this.#cronRun = this.#analysis.cronRuns.begin(job, at)
    else if (kind === 'reply') this.#cronRun?.finish()
    else if (kind === 'result') this.#result(message)
    else if (kind === 'step') {
      this.#step.clear()
      for (const part of callsIn(message)) this.#call(part, where, at)
    }
  }

  #call(part: Fields, where: string, at: number | undefined): void {
    const given = fieldsOf(part.arguments)
    const deferred = part.name === 'tool_call'
    const tool = textOf(deferred ? given.id : part.name)?.replace(/^.*:/, '')
    const args = deferred ? fieldsOf(given.args) : given
    if (!tool || !mayHaveEffect(tool, args)) return
    const text = JSON.stringify(argumentsThatCount(tool, args))
    const identity = digest(`${tool} ${canonicalJson(text)}`)
    const call = { session: this.#session, where, at, tool, arguments: text, identity }
    const repeats = this.#unseen.get(identity)?.note
    if (repeats === undefined) this.#unseen.add(identity, where)
    this.#unseen.answers(textOf(part.id) ?? '', identity, isSend(tool, args), false)
    this.#step.set(part.id, { call, repeats })
    this.#analysis.addCall(call)
    this.#cronRun?.called(call)
  }

  #result(message: Fields): void {
    const { call, repeats } = this.#step.get(message.toolCallId) ?? {}
    this.#step.delete(message.toolCallId)
    if (!call || message.isError === true) return
    if (message.toolName === 'tool_call' && BLOCKED.test(textIn(message))) return
    if (repeats === undefined) this.#cronRun?.ran(call)
    else this.#analysis.addRepeat(call, repeats)
  }
}
