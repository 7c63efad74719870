import { type Fields, textOf } from '../protocol.js'
import { callsIn, kindOf } from './messages.js'

/** Far more than a model leaves unanswered in one turn. Past it, the oldest call counts as seen. */
const MAX_CALLS = 10_000
/** The id of a call that `tool_call` makes for the model holds the id of the model's own call. */
const DEFERRED_ID = /^tool_search_code:(.*):[^:]+:\d+$/

export interface UnseenCall<Note> {
  /** What the user of `UnseenCalls` keeps about the first call. */
  readonly note: Note
  /** The model's steps until the result counts as seen. Not set until the transcript has the result. */
  steps?: number
  /** The model was told that the outcome is open, so an identical call after the next prompt is deliberate. */
  warned?: boolean
  /** The result counts as seen one step later than usual. */
  held?: boolean
}

/**
 * The tool calls of one session whose results the model has not seen, by a digest that identical calls share. A call
 * that is identical to one of them is a repeat, and any other is deliberate.
 *
 * A result is seen when the model takes its next step with that result in the transcript. It takes one step more
 * where the next step is known to repeat by mistake: after a restart, and after a chat message was sent. A reply ends
 * the turn, and nothing is a repeat of an earlier turn.
 */
export class UnseenCalls<Note> {
  readonly #calls: Map<string, UnseenCall<Note>>
  /** The calls in the model's last step, by id: the tool's name, and whose result it will bring. */
  readonly #step = new Map<string, { readonly tool: unknown; brings?: (failed: boolean) => void }>()
  #retrying = false

  /** Takes what `toJSON` gave. */
  constructor(saved: Iterable<readonly [string, UnseenCall<Note>]> = []) {
    this.#calls = new Map(saved)
  }

  get(identity: string): UnseenCall<Note> | undefined {
    return this.#calls.get(identity)
  }

  add(identity: string, note: Note): UnseenCall<Note> {
    const call = { note }
    const [oldest] = this.#calls.keys()
    if (oldest !== undefined && this.#calls.size >= MAX_CALLS) this.#calls.delete(oldest)
    this.#calls.set(identity, call)
    return call
  }

  /**
   * Says that the call with this id brings the result for `identity`. `sends` is whether it sends a chat message. A
   * call that is in no step was made by the model's code or by another harness, which sees the result at once.
   */
  answers(callId: string, identity: string, sends: boolean, failed: boolean): void {
    const call = this.#calls.get(identity)
    if (!call) return
    const wrapper = this.#step.get(DEFERRED_ID.exec(callId)?.[1] ?? '')
    const listed = wrapper?.tool === 'tool_call' ? wrapper : this.#step.get(idOf(callId))
    const deliver = (isError: boolean): void => {
      const held = call.held || (sends && !failed && !isError)
      call.steps = held ? 2 : (call.steps ?? 1)
      call.held = false
      if (!listed && !held) this.#calls.delete(identity)
    }
    if (listed) listed.brings = deliver
    else deliver(false)
  }

  /** Takes each message of the transcript, in order. */
  read(message: Fields): void {
    const kind = kindOf(message)
    // The prompt that OpenClaw stores again for a retry is the only one that has no key.
    const retried = this.#retrying && message.idempotencyKey === undefined
    if (kind !== 'other') this.#retrying = kind === 'empty'
    if (kind === 'result') this.#step.get(idOf(message.toolCallId))?.brings?.(message.isError === true)
    else if (kind === 'reply') this.#forget(() => true)
    else if (kind === 'prompt' && !retried) this.#forget(({ steps, warned }) => steps !== undefined || warned === true)
    else if (kind === 'resume') {
      for (const call of this.#calls.values()) if (call.steps !== undefined) call.steps = 2
    } else if (kind === 'step') {
      this.#forget((call) => call.steps !== undefined && --call.steps === 0)
      this.#step.clear()
      for (const { id, name } of callsIn(message)) this.#step.set(idOf(id), { tool: name })
    }
  }

  toJSON(): [string, UnseenCall<Note>][] {
    return [...this.#calls]
  }

  #forget(isSeen: (call: UnseenCall<Note>) => boolean): void {
    for (const [identity, call] of this.#calls) if (isSeen(call)) this.#calls.delete(identity)
  }
}

/** A call's id as OpenClaw spells it inside another id. */
function idOf(id: unknown): string {
  return (textOf(id) ?? '').replace(/[^\w.:-]+/g, '_').slice(0, 120)
}
