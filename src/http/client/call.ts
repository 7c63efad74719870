import type { IncomingHttpHeaders } from 'node:http'
import type { Dispatcher } from 'undici'

/** Text is Latin-1, so that each character stands for one byte as it was sent. */
export interface Head {
  readonly status: number
  readonly reason: string
  /** Names and values in turn, in the server's order and spelling. */
  readonly rawHeaders: string[]
}

/** Hears what becomes of a request. The last call is to `onEnd` or to `onFailure`, never both. */
export interface Receiver {
  /** Hears a 1xx answer other than 100. */
  onInterim?(head: Head): void
  onHead(head: Head): void
  /** Returns false to get no more data until `Call.resume`. */
  onData(chunk: Buffer): boolean
  onEnd(rawTrailers: string[]): void
  /** `sent` is false only when provably no byte of the request left this machine. */
  onFailure(cause: Error, sent: boolean): void
}

/** What undici is told in place of a 100, which it would refuse. No server uses it. */
export const CONTINUE_STAND_IN = 199

const NOT_ASCII = /[^\t -~]/

/** One request and its answer. It is written to one connection at most, and never again. */
export class Call implements Dispatcher.DispatchHandler {
  #receiver: Receiver | undefined
  /** Set just before the first byte is written. Until then the request provably has not been sent. */
  #controller: Dispatcher.DispatchController | undefined

  constructor(receiver: Receiver) {
    this.#receiver = receiver
  }

  get over(): boolean {
    return this.#receiver === undefined
  }

  resume(): void {
    this.#controller?.resume()
  }

  /** Fails the call, unless it is over, and closes its connection. */
  abort(cause: Error): void {
    const receiver = this.#takeReceiver()
    if (receiver) this.#controller?.abort(cause)
    receiver?.onFailure(cause, this.#controller !== undefined)
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    if (this.over) controller.abort(new Error('the call was given up before it was sent'))
    // Whatever makes undici start a request anew, the first try may have arrived.
    else if (this.#controller) controller.abort(new Error('the connection broke after the request was sent'))
    else this.#controller = controller
  }

  onResponseStart(
    controller: Dispatcher.DispatchController,
    status: number,
    _: IncomingHttpHeaders,
    reason: string = '',
  ): void {
    // undici has read the reason phrase as UTF-8.
    const head = {
      status,
      reason: NOT_ASCII.test(reason) ? Buffer.from(reason).toString('latin1') : reason,
      rawHeaders: textsOf(controller, 'rawHeaders'),
    }
    if (status >= 200) this.#receiver?.onHead(head)
    else if (status !== CONTINUE_STAND_IN) this.#receiver?.onInterim?.(head)
  }

  onResponseData(controller: Dispatcher.DispatchController, chunk: Buffer): void {
    if (this.#receiver?.onData(chunk) === false) controller.pause()
  }

  onResponseEnd(controller: Dispatcher.DispatchController): void {
    this.#takeReceiver()?.onEnd(textsOf(controller, 'rawTrailers'))
  }

  onResponseError(_: Dispatcher.DispatchController, cause: Error): void {
    const receiver = this.#takeReceiver()
    // undici refuses a malformed request before `send` has returned.
    queueMicrotask(() => receiver?.onFailure(cause, this.#controller !== undefined))
  }

  #takeReceiver(): Receiver | undefined {
    const receiver = this.#receiver
    this.#receiver = undefined
    return receiver
  }
}

function textsOf(controller: object, member: 'rawHeaders' | 'rawTrailers'): string[] {
  const raw = (controller as Record<typeof member, Buffer[]>)[member]
  // They are taken out, or each would keep its buffer alive for as long as the answer lasts.
  return raw.splice(0).map((bytes) => bytes.toString('latin1'))
}
