import { parseJson } from '../base/json.js'
import { digest } from '../engine/record/identity.js'
import { messageOf } from '../errors.js'
import { type Fields, fieldsOf, textOf } from '../presets/openclaw/protocol.js'
import { kindOf, partsOf, textIn } from '../presets/openclaw/tools/messages.js'
import type { Analysis } from './analysis.js'
import { ToolCalls } from './tool-calls.js'

/** OpenClaw puts the time before some prompts, which would make every repeat look new. */
const TIME_PREFIX = /^\[\w{3} \d{4}-\d\d-\d\d \d\d:\d\d[^\]\n]*\]\s*/
/** Texts that stand for a wake of any cause. Older versions do not mark them with a provenance. */
const PLACEHOLDER = /^(?:\[OpenClaw [a-z ]+\]$|Read HEARTBEAT\.md if it exists)/

interface Prompt {
  readonly text: string
  /** `undefined` for a prompt whose text says nothing of what caused it. */
  readonly identity: string | undefined
}

/** Turns the records of one OpenClaw transcript into turns and tool calls. A turn is counted at its finished reply. */
export class Conversation {
  readonly #analysis: Analysis
  readonly #session: string
  #toolCalls: ToolCalls
  #prompt: Prompt | undefined
  #answered = false
  #answeredRun: string | undefined

  constructor(analysis: Analysis, session: string) {
    this.#analysis = analysis
    this.#session = session
    this.#toolCalls = new ToolCalls(analysis, session)
    analysis.breakOff()
  }

  /** Says whether the text was a transcript record. */
  read(json: string, where: string): boolean {
    const value = parseJson(json)
    if (value === undefined) return this.lose(where, 'It is not valid JSON.')
    const record = fieldsOf(value)
    if (typeof record.type !== 'string') return this.lose(where, 'It is not a transcript record: it has no type.')
    const message = fieldsOf(record.message)
    if (record.type !== 'message') return true
    try {
      this.#toolCalls.read(message, where, timeOf(record, message))
    } catch (error) {
      return this.lose(where, `Its tool calls cannot be compared: ${messageOf(error)}`)
    }
    const kind = kindOf(message)
    // An aborted try or an empty answer leaves a prompt with no reply. The next prompt takes its place.
    if (kind === 'prompt') this.#begin(promptOf(message))
    else if (kind === 'resume') this.#begin(undefined)
    else if (kind === 'reply') this.#reply(record, message, where)
    return true
  }

  /** What was lost may have been a turn, so those on either side of it are not known to be consecutive. */
  lose(where: string, problem: string): false {
    this.#analysis.unreadable(where, problem)
    this.#analysis.breakOff()
    this.#toolCalls = new ToolCalls(this.#analysis, this.#session)
    this.#begin(undefined)
    return false
  }

  #begin(prompt: Prompt | undefined): void {
    this.#prompt = prompt
    this.#answered = false
    this.#answeredRun = undefined
  }

  #reply(record: Fields, message: Fields, where: string): void {
    const run = textOf(fieldsOf(message.__openclaw).runId)
    // A second finished reply with no prompt before it is a turn only if it is the same run once more.
    if (this.#answered && (run === undefined || run !== this.#answeredRun)) return
    const { text = '', identity } = this.#prompt ?? {}
    this.#analysis.add({
      session: this.#session,
      where,
      at: timeOf(record, message),
      identity: identity ?? run,
      prompt: text,
    })
    this.#answered = true
    this.#answeredRun = run
  }
}

function promptOf(message: Fields): Prompt {
  const text = textIn(message).replace(TIME_PREFIX, '')
  const attachments = [...partsOf(message).filter((part) => part.type !== 'text'), ...mediaOf(message)]
  // Every exec completion and wake is stored with one placeholder text.
  const placeholder = fieldsOf(message.provenance).kind === 'internal_system' || PLACEHOLDER.test(text)
  const telling = !placeholder && (text !== '' || attachments.length > 0)
  return { text, identity: telling ? digest(text) + digest(JSON.stringify(attachments)) : undefined }
}

function mediaOf(message: Fields): unknown[] {
  return [message.MediaPath, message.MediaPaths, fieldsOf(message.__openclaw).media].filter(Boolean)
}

function timeOf(record: Fields, message: Fields): number | undefined {
  const time = record.timestamp ?? message.timestamp
  const at = typeof time === 'string' || typeof time === 'number' ? new Date(time).getTime() : Number.NaN
  return Number.isNaN(at) ? undefined : at
}
