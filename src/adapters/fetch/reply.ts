import { bufferOf } from '../../base/bytes.js'
import { doubtReasonOf } from '../../engine/doubt.js'
import { Collector } from '../../http/collector.js'
import type { Reply } from '../../http/exchange.js'
import type { MiddlewareRuntime } from '../runtime.js'
import { wholeBodyOf } from './node-server.js'

interface Handler {
  handle(): Promise<Response>
  /** Picks the headers to keep. */
  headersOf(response: Response): string[]
  readonly streamError: (() => Error | undefined) | undefined
}

/** Reads a handler's `Response` into a `Reply`, within the handler's time. */
export function replyFrom(
  runtime: Pick<MiddlewareRuntime<never>, 'deadline'>,
  { handle, headersOf, streamError }: Handler,
): Promise<Reply> {
  let resume: (() => void) | undefined
  let reader: ReadableStreamDefaultReader<Uint8Array> | undefined
  let failed = false
  const collector = new Collector(() => resume?.())
  const fail = (error: unknown): void => {
    failed = true
    collector.fail(error instanceof Error ? error : new Error(String(error)), true)
    reader?.cancel(error).catch(() => {})
  }
  const collect = async (): Promise<void> => {
    const response = await handle()
    if (failed) return response.body?.cancel()
    const body = wholeBodyOf(response)
    if (body) {
      collector.start(response.status, headersOf(response))
      collector.data(body)
      return collector.end()
    }

    reader = response.body?.getReader()
    const read = async (): Promise<Uint8Array | undefined> => (await reader?.read())?.value
    // A `Response` does not say whether its body is whole. One that ends at once is: it takes one write to the store.
    const moment = new Promise<null>((resolve) => setImmediate(resolve, null))
    let pending = read()
    const first = await Promise.race([pending, moment])
    if (first) pending = read()
    const whole = first === undefined || (first !== null && (await Promise.race([pending, moment])) === undefined)
    collector.start(response.status, headersOf(response))
    if (first) collector.data(bufferOf(first))
    for (let chunk = whole ? undefined : await pending; chunk && !failed; chunk = await read()) {
      if (collector.data(bufferOf(chunk))) continue
      await new Promise<void>((resolve) => {
        resume = resolve
      })
    }
    const error = streamError?.()
    if (error) throw error
    if (!failed) collector.end()
  }
  const deadline = runtime.deadline(fail)
  collect()
    .catch(fail)
    .finally(() => clearTimeout(deadline))
  return collector.reply.then((reply) =>
    reply.kind === 'broken' ? { ...reply, reason: doubtReasonOf(reply.cause) ?? 'failed' } : reply,
  )
}
