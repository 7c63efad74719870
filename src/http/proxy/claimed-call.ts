import { TimeoutError } from '../../base/async/deadline.js'
import type { Call, Head, Receiver } from '../client/call.js'
import type { OutgoingRequest } from '../client/client.js'
import { Collector } from '../collector.js'
import type { Reply } from '../exchange.js'
import { EFFECT_HEADER, headerIn, without } from '../headers.js'
import { reasonAsHeader, trailersAsHeaders } from '../server/extras.js'
import { answerHeaders } from './forwarding.js'
import type { Upstream } from './upstream.js'

/** Sends a claimed request and collects its answer. It knows nothing of the client, which may have left. */
export class ClaimedCall implements Receiver {
  readonly #collector = new Collector(() => this.#call.resume())
  readonly reply: Promise<Reply> = this.#collector.reply
  readonly #call: Call
  readonly #deadline: NodeJS.Timeout
  readonly #onTrailers: (trailers: string[]) => void
  #headers: string[] = []

  /** A streamed answer is stored without its trailers. `onTrailers` hears them, for the first caller. */
  constructor({ client, timeoutMs }: Upstream, request: OutgoingRequest, onTrailers: (trailers: string[]) => void) {
    this.#onTrailers = onTrailers
    this.#call = client.send(request, this)
    this.#deadline = setTimeout(
      () => this.#call.abort(new TimeoutError(`the upstream did not finish within ${timeoutMs} ms`)),
      timeoutMs,
    )
  }

  onHead({ status, reason, rawHeaders }: Head): void {
    const headers = answerHeaders(rawHeaders)
    headers.push(...reasonAsHeader(status, reason))
    this.#headers = headers
    this.#collector.start(status, headers)
  }

  onData(chunk: Buffer): boolean {
    return this.#collector.data(chunk)
  }

  onEnd(rawTrailers: string[]): void {
    clearTimeout(this.#deadline)
    if (rawTrailers.length === 0) return void this.#collector.end()
    const trailers = without(answerHeaders(rawTrailers), EFFECT_HEADER, 'content-length', 'content-encoding')
    // A compressed stream has been decoded by now, so a digest in its trailers would be false.
    if (!headerIn(this.#headers, 'content-encoding')) this.#onTrailers(trailers)
    this.#collector.end(trailersAsHeaders(trailers, this.#headers))
  }

  onFailure(cause: Error, sent: boolean): void {
    clearTimeout(this.#deadline)
    this.#collector.fail(cause, sent)
  }
}
