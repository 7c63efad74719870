import { causesOf } from '../../engine/doubt.js'
import type { Engine } from '../../engine/engine.js'
import { type Description, NO_DESCRIPTION } from '../../engine/record/description.js'
import type { Attempt } from '../../engine/record/record.js'
import { ConfigError, OncewardError } from '../../errors.js'
import { rejectUnknown } from '../../runtime/options.js'
import type { Head } from '../../store/contract.js'
import { attemptOf, BASIC_FIELDS, DOUBT_FIELDS, doubtRulesOf } from '../call.js'
import { Encounter } from '../leaseless.js'
import { answerOf, type Outcome, UnstorableValueError } from '../outcome.js'
import { asStored, type Operation, runOnce } from '../run.js'
import type { TransactionWork } from '../transaction/operation.js'
import { isPool, type TransactionCall } from '../transaction/types.js'
import type { Step, StepOptions, Steps, StepsCall } from './types.js'
import { resumableMs, WholeRecord } from './whole.js'

const MAX_NAME_LENGTH = 128
const MAX_STEPS = 100_000
const MAX_KEPT_RECORD_BYTES = 2048

/** What steps need of the object that `createOnceward` gives. */
export interface StepsHost {
  readonly engine: Engine
  transact(
    database: unknown,
    attempt: Attempt,
    isolation: TransactionCall['isolation'],
    work: TransactionWork,
  ): Promise<Outcome>
  /** Does work soon after its call has returned, together with that of other calls. `close` waits for it. */
  later(work: () => Promise<unknown>): void
}

/** Enters `work` unless the key has a stored outcome, and stores one once all of its steps have. */
export async function runSteps(host: StepsHost, call: StepsCall, work: (steps: Steps) => unknown): Promise<Outcome> {
  const { context } = host.engine
  const attempt = attemptOf(host.engine, call, 'steps', BASIC_FIELDS)
  const encounter = new Encounter(context, attempt)
  const whole = await WholeRecord.open(context, attempt, encounter).catch((error) => encounter.refusalFor(error))
  if (whole.kind !== 'unfinished') return encounter.conclude(whole)

  const sequence = new Sequence(host, attempt, whole)
  const outcome = await sequence.run(work)
  if (outcome.unsettled) return outcome
  const answer = answerOf(outcome)
  if (answer.unstorable !== undefined) throw new UnstorableValueError(answer.unstorable, attempt.hash, outcome.value)
  const verdict = await whole.complete(answer, encounter.elapsedMs).catch((error) => encounter.refusalFor(error))
  if (verdict) return encounter.conclude(verdict)
  host.later(() => Promise.allSettled(Array.from(sequence.steps, ([step, head]) => whole.shorten(step, head))))
  return outcome.threw ? outcome : { threw: false, value: answer.value }
}

/** One pass through the function of `once.steps`. */
class Sequence {
  /** By its hash, the record of each step that this pass has written, if it is small. */
  readonly steps = new Map<string, Head | undefined>()
  readonly #host: StepsHost
  readonly #whole: Attempt
  readonly #record: WholeRecord
  readonly #started = new Map<string, Promise<Outcome>>()
  readonly #storedErrors = new Set<unknown>()
  /** What a step threw without storing it. Later steps throw it too, since that step may yet run or have run. */
  #halted: Outcome | undefined
  #hasUnsettledStep = false
  #ended = false

  constructor(host: StepsHost, whole: Attempt, record: WholeRecord) {
    this.#host = host
    this.#whole = whole
    this.#record = record
  }

  /** The outcome is `unsettled` unless entering the function again could only lead to the same one. */
  async run(work: (steps: Steps) => unknown): Promise<Outcome> {
    const step = Object.assign(this.#step.bind(this), { transaction: this.#transaction.bind(this) }) as Step
    let outcome: Outcome
    try {
      outcome = { threw: false, value: await work({ step, hash: this.#whole.hash }) }
    } catch (error) {
      outcome = { threw: true, value: error }
    }
    this.#ended = true
    await Promise.all(this.#started.values())
    // The function has no effects, so an error of its own, such as a bug or a failed read, must not end the whole.
    const isOwnError = outcome.threw && !causesOf(outcome.value).some((link) => this.#storedErrors.has(link))
    if (!this.#hasUnsettledStep && !isOwnError) return outcome
    return { ...(outcome.threw ? outcome : asStored(outcome)), unsettled: true }
  }

  #step(name: string, work: (operation: Operation) => unknown, options: StepOptions = {}): Promise<unknown> {
    return this.#perform(name, work, () => {
      rejectUnknown('step', options, DOUBT_FIELDS)
      const attempt = this.#attemptOf(name, options)
      return runOnce(this.#host.engine, attempt, work, options.release, (head) => {
        if (head.value.length <= MAX_KEPT_RECORD_BYTES) this.steps.set(attempt.hash, head)
      })
    })
  }

  #transaction(
    name: string,
    pool: unknown,
    work: TransactionWork,
    options: Pick<TransactionCall, 'isolation'> = {},
  ): Promise<unknown> {
    return this.#perform(name, work, () => {
      rejectUnknown('step.transaction', options, ['isolation'])
      // A caller's own transaction could roll back after later steps had relied on it.
      if (!isPool(pool)) throw new ConfigError("step.transaction takes a pg Pool, as in ('order', pool, work)")
      return this.#host.transact(pool, this.#attemptOf(name, {}), options.isolation, work)
    })
  }

  async #perform(name: string, work: unknown, start: () => Promise<Outcome>): Promise<unknown> {
    const problem = this.#problemWith(name, work)
    if (problem) this.#note({ threw: true, value: new ConfigError(problem), unsettled: true })
    if (this.#halted) throw this.#halted.value
    const ending = this.#settle(start)
    this.#started.set(name, ending)
    const { threw, value } = await ending
    if (threw) throw value
    return value
  }

  async #settle(start: () => Promise<Outcome>): Promise<Outcome> {
    try {
      await this.#record.confirm()
      return this.#note(await start())
    } catch (error) {
      return this.#note({ threw: true, value: error, unsettled: true })
    }
  }

  #note(outcome: Outcome): Outcome {
    const unsettled = outcome.unsettled || (outcome.threw && outcome.value instanceof OncewardError)
    if (unsettled) this.#hasUnsettledStep = true
    if (unsettled && outcome.threw) this.#halted ??= outcome
    else if (outcome.threw) this.#storedErrors.add(outcome.value)
    return outcome
  }

  #problemWith(name: string, work: unknown): string | undefined {
    if (typeof name !== 'string' || name === '' || name.length > MAX_NAME_LENGTH || /\p{Surrogate}/u.test(name)) {
      return `A step's name must be text of 1 to ${MAX_NAME_LENGTH} characters, such as 'charge'.`
    }
    if (typeof work !== 'function') return `The step "${name}" needs a function.`
    if (this.#ended) return `The step "${name}" was started after the function of once.steps had ended. Await it.`
    if (this.#started.has(name)) return `The step name "${name}" is used twice. In a loop, add each item's id to it.`
    return this.#started.size < MAX_STEPS ? undefined : `One call can have ${MAX_STEPS} steps.`
  }

  #attemptOf(name: string, options: StepOptions): Attempt {
    const { hash: whole, tenant, caller, fingerprint, policy, describe } = this.#whole
    const { onInDoubt, reconciler } = doubtRulesOf(options)
    const hash = this.#host.engine.hash(tenant, policy.route, `${whole} ${this.#record.identity.owner} ${name}`)
    this.steps.set(hash, undefined)
    return {
      hash,
      tenant,
      caller,
      fingerprint,
      policy: { ...policy, onInDoubt, ttlMs: resumableMs(policy), graceMs: 0 },
      describe: (): Description => {
        const described = describe?.() ?? NO_DESCRIPTION
        return { ...described, labels: [...described.labels, 'step', name] }
      },
      reconciler,
    }
  }
}
