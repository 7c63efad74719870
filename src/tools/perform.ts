import { type Refusal, refuse } from '../errors.js'
import { type Claimed, refused } from './call.js'
import type { Guard, IncomingCall } from './guard.js'
import { RunningTool } from './operation.js'

/** The latest streamed values that are stored for a replay. The first caller gets all of them. */
const MAX_STORED_CHUNKS = 1000

/** Marks a stored value that is not the tool's result itself, and says what it is. */
export const TAG = '$onceward'

/** How a result is stored when there is more to it than its value. */
interface Wrapped {
  readonly [TAG]: 'result'
  readonly value: unknown
  readonly chunks?: readonly unknown[] | undefined
}

/** What differs between frameworks in running a tool. */
export interface Performer {
  run(operation: RunningTool): unknown
  /** Gives the tool result for a refusal, or throws. */
  refusal(advice: string, refusal: Refusal): unknown
  /** Whether a result is a stream of values. */
  isStream?(result: unknown): boolean
  /** Whether a thrown value pauses or redirects the agent, and is no error. */
  isControlFlow?(thrown: unknown): boolean
  /** Whether the conversation will show this returned value as an error. */
  isError?(value: unknown): boolean | Promise<boolean>
  /** Turns a framework's own objects into data, and back. */
  pack?(value: unknown): unknown
  unpack?(stored: unknown): Promise<unknown>
  /** Told that the tool does not run, before the model is given something else. */
  skipped?(): Promise<void>
}

/** Runs a tool or replays it. Yields what the tool streams, and returns or throws what it did. */
export async function* perform(
  guard: Guard,
  call: IncomingCall,
  performer: Performer,
): AsyncGenerator<unknown, unknown> {
  const { begun, done } = await guard.admit(call)
  if (begun.kind === 'claimed') return yield* run(begun, call.signal, performer, done)
  await performer.skipped?.()
  if (begun.kind === 'refused') {
    await done(false)
    return performer.refusal(begun.advice, begun.refusal)
  }

  const wrapped = isWrapped(begun.value) ? begun.value : undefined
  if (begun.threw && !wrapped) {
    await done(true)
    throw begun.value
  }
  let value = wrapped ? wrapped.value : begun.value
  try {
    if (performer.unpack) value = await performer.unpack(value)
  } catch (cause) {
    const { advice, refusal } = refused(call.tool, refuse('body_unavailable', { cause }))
    await done(false)
    return performer.refusal(advice, refusal)
  }
  yield* wrapped?.chunks ?? []
  await done(true)
  return value
}

async function* run(
  claimed: Claimed,
  signal: AbortSignal | undefined,
  performer: Performer,
  done: (answered: boolean) => Promise<void>,
): AsyncGenerator<unknown, unknown> {
  const running = new RunningTool(claimed.operation)
  // The effect stays unknown if the reader leaves in the middle of a stream.
  let effect: 'none' | 'unknown' | 'done' = 'unknown'
  let outcome: { threw: boolean; value: unknown } = { threw: false, value: undefined }
  try {
    let value = await performer.run(running)
    let chunks: unknown[] | undefined
    if (performer.isStream?.(value)) {
      chunks = []
      value = yield* recording(value as AsyncIterable<unknown>, chunks)
    }
    // The effect has happened, so from here on nothing but the result may reach the model.
    const isError = await Promise.resolve()
      .then(() => performer.isError?.(value) ?? false)
      .catch(() => false)
    const packed = performer.pack ? performer.pack(value) : value
    const wraps = chunks || isError || isWrapped(packed)
    outcome = {
      threw: isError,
      value: wraps ? { [TAG]: 'result', value: packed, chunks: chunks?.slice(-MAX_STORED_CHUNKS) } : packed,
    }
    effect = running.declared === 'unknown' ? 'unknown' : 'done'
    return value
  } catch (error) {
    outcome = { threw: true, value: error }
    if (running.declared === 'none' || running.declared === 'unknown') effect = running.declared
    else if (performer.isControlFlow?.(error)) effect = 'none'
    else effect = signal?.aborted ? 'unknown' : 'done'
    throw error
  } finally {
    if (effect === 'none') claimed.operation.nothingHappened()
    if (effect === 'unknown') claimed.operation.outcomeUnknown()
    await done(await claimed.end(outcome))
  }
}

/** Passes a stream on, with its return value, and keeps its latest values in `chunks`. */
async function* recording(stream: AsyncIterable<unknown>, chunks: unknown[]): AsyncGenerator<unknown, unknown> {
  let returned: unknown
  async function* whole(): AsyncGenerator<unknown> {
    returned = yield* stream
  }
  for await (const chunk of whole()) {
    if (chunks.push(chunk) >= 2 * MAX_STORED_CHUNKS) chunks.splice(0, MAX_STORED_CHUNKS)
    yield chunk
  }
  return returned
}

function isWrapped(value: unknown): value is Wrapped {
  return (value as Partial<Wrapped> | null | undefined)?.[TAG] === 'result'
}

export function isAsyncIterable(value: unknown): value is AsyncIterable<unknown> {
  return typeof (value as Partial<AsyncIterable<unknown>> | null | undefined)?.[Symbol.asyncIterator] === 'function'
}
