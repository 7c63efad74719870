/** Duplicates past this many are counted and not listed, so that memory does not grow with the input. */
const MAX_LISTED = 10_000
const MAX_UNREADABLE_LISTED = 100
const EXCERPT_CHARS = 120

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

export interface Unreadable {
  readonly where: string
  readonly problem: string
}

export interface Findings {
  readonly duplicates: readonly Duplicate[]
  readonly turns: number
  /** Duplicates per turn, from 0 to 1. */
  readonly rate: number
  /** The lists are cut at a limit. The counts are not. */
  readonly duplicate_count: number
  readonly unreadable: readonly Unreadable[]
  readonly unreadable_count: number
}

/** Finds identical consecutive turns. Readers feed it one transcript after another, each in order. */
export class Analysis {
  readonly #since: number
  readonly #duplicates: Duplicate[] = []
  readonly #unreadable: Unreadable[] = []
  #previous: ObservedTurn | undefined
  #turns = 0
  #duplicateCount = 0
  #unreadableCount = 0

  /** Turns before `since` are not counted, though a later turn may repeat one. */
  constructor(since: number = Number.NEGATIVE_INFINITY) {
    this.#since = since
  }

  get findings(): Findings {
    return {
      duplicates: this.#duplicates,
      turns: this.#turns,
      rate: this.#turns > 0 ? this.#duplicateCount / this.#turns : 0,
      duplicate_count: this.#duplicateCount,
      unreadable: this.#unreadable,
      unreadable_count: this.#unreadableCount,
    }
  }

  /** The next turn does not follow the last one. */
  breakOff(): void {
    this.#previous = undefined
  }

  add(turn: ObservedTurn): void {
    const previous = this.#previous
    this.#previous = turn
    if (turn.at !== undefined && turn.at < this.#since) return
    this.#turns++
    if (turn.identity === undefined || previous?.identity !== turn.identity) return
    if (++this.#duplicateCount > MAX_LISTED) return
    const { session, tenant, where } = turn
    const at = turn.at === undefined ? undefined : new Date(turn.at).toISOString()
    // Copied, since a slice would keep the whole prompt in memory.
    const prompt = Buffer.from(turn.prompt.slice(0, EXCERPT_CHARS)).toString()
    this.#duplicates.push({ session, tenant, where, repeats: previous.where, at, prompt })
  }

  unreadable(where: string, problem: string): void {
    if (++this.#unreadableCount <= MAX_UNREADABLE_LISTED) this.#unreadable.push({ where, problem })
  }
}
