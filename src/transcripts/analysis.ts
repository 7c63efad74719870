import { CronRuns } from './cron-runs.js'
import { excerptOf } from './excerpt.js'

/** Duplicates past this many are counted and not listed, so that memory does not grow with the input. */
const MAX_LISTED = 10_000
const MAX_UNREADABLE_LISTED = 100

/** A prompt and its reply, from any kind of transcript. */
export interface ObservedTurn {
  readonly session: string
  readonly tenant?: string | undefined
  /** Where to find it: a turn's number, a line or a row. */
  readonly where: string
  readonly at: number | undefined
  /** Two turns in a row are identical when they have the same one. */
  readonly identity: string | undefined
  readonly prompt: string
}

export interface Duplicate {
  readonly session: string
  readonly tenant?: string | undefined
  readonly where: string
  /** Where the turn that it repeats is. */
  readonly repeats: string
  readonly at: string | undefined
  readonly prompt: string
}

/** A call of a tool that may have an effect. */
export interface ObservedCall {
  readonly session: string
  readonly where: string
  readonly at: number | undefined
  readonly tool: string
  /** As JSON. */
  readonly arguments: string
  /** Identical calls have the same one. */
  readonly identity: string
}

export interface RepeatedCall extends Pick<Duplicate, 'session' | 'where' | 'repeats' | 'at'> {
  readonly tool: string
  readonly arguments: string
}

export interface Unreadable {
  readonly where: string
  readonly problem: string
}

export interface Findings {
  duplicates: Duplicate[]
  turns: number
  /** Duplicates per turn, from 0 to 1. */
  rate: number
  /** The lists are cut at a limit. The counts are not. */
  duplicate_count: number
  repeated_calls: RepeatedCall[]
  repeated_call_count: number
  /** Calls of tools that may have an effect. */
  tool_calls: number
  unreadable: Unreadable[]
  unreadable_count: number
}

/** Finds identical consecutive turns, and gathers repeated tool calls. Readers feed it one transcript after another, each in order. */
export class Analysis {
  readonly cronRuns: CronRuns = new CronRuns()
  /** What has been found so far. */
  readonly findings: Findings = {
    duplicates: [],
    turns: 0,
    rate: 0,
    duplicate_count: 0,
    repeated_calls: [],
    repeated_call_count: 0,
    tool_calls: 0,
    unreadable: [],
    unreadable_count: 0,
  }
  readonly #since: number
  #previous: ObservedTurn | undefined

  /** Turns and calls before `since` are not counted, though a later one may repeat one. */
  constructor(since: number = Number.NEGATIVE_INFINITY) {
    this.#since = since
  }

  /** The next turn does not follow the last one. */
  breakOff(): void {
    this.#previous = undefined
  }

  add(turn: ObservedTurn): void {
    const previous = this.#previous
    this.#previous = turn
    if (this.#isOld(turn.at)) return
    const { findings } = this
    const isDuplicate = turn.identity !== undefined && previous?.identity === turn.identity
    findings.turns++
    if (isDuplicate) findings.duplicate_count++
    findings.rate = findings.duplicate_count / findings.turns
    if (!previous || !isDuplicate || findings.duplicate_count > MAX_LISTED) return
    const { session, tenant, where } = turn
    const prompt = excerptOf(turn.prompt)
    findings.duplicates.push({ session, tenant, where, repeats: previous.where, at: dateOf(turn.at), prompt })
  }

  addCall(call: ObservedCall): void {
    if (!this.#isOld(call.at)) this.findings.tool_calls++
  }

  /** `repeats` is where the first call is. */
  addRepeat(call: ObservedCall, repeats: string): void {
    if (this.#isOld(call.at) || ++this.findings.repeated_call_count > MAX_LISTED) return
    const { session, where, tool } = call
    const repeat = { session, where, repeats, at: dateOf(call.at), tool, arguments: excerptOf(call.arguments) }
    this.findings.repeated_calls.push(repeat)
  }

  /** Adds what shows only when every transcript has been read. */
  end(): void {
    for (const [call, repeats] of this.cronRuns.repeats()) this.addRepeat(call, repeats)
  }

  unreadable(where: string, problem: string): void {
    if (++this.findings.unreadable_count <= MAX_UNREADABLE_LISTED) this.findings.unreadable.push({ where, problem })
  }

  #isOld(at: number | undefined): boolean {
    return at !== undefined && at < this.#since
  }
}

function dateOf(at: number | undefined): string | undefined {
  return at === undefined ? undefined : new Date(at).toISOString()
}
