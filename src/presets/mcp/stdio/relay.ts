import { randomUUID } from 'node:crypto'
import { finished, type Readable, type Writable } from 'node:stream'
import { LF, MAX_SERVER_MESSAGE_BYTES, NEWLINE, oneLine } from '../../json-rpc/events.js'
import { ERRORS, errorResponse, isEchoOf, Message } from '../../json-rpc/message.js'
import { type Channel, progressTokenOf, type ToolCall } from '../call.js'
import { ASK_TIMEOUT_MS } from '../catalog.js'
import type { ToolCaller } from '../identity.js'
import type { ToolPolicy } from '../policy.js'
import { CANCELLED, LIST, LIST_CHANGED, PROGRESS } from '../protocol.js'
import { Lines } from './lines.js'

/** After the client has closed its end, running calls get this long before the server's input is closed too. */
const FINISH_MS = 10_000
/** A script closes its end within this time of its last line. */
const AT_ONCE_MS = 100
/** Requests for the list of tools that have no response yet. */
const MAX_OPEN_LISTS = 1000
const ENDED = 'The server has ended. The call was not run.'
/** There is one client and one server. */
const ONLY = ''

/** The other end of a pair of pipes. */
export interface Peer {
  readonly from: Readable
  readonly to: Writable
}

export interface RelayOptions {
  readonly policy: ToolPolicy
  readonly caller: ToolCaller
  readonly client: Peer
  readonly server: Peer
  /** The longest message that the client may send. */
  readonly maxBytes: number
}

/** Carries lines of JSON-RPC between a client and a stdio server. What the policy does not take passes byte for byte. */
export class StdioRelay {
  readonly #options: RelayOptions
  readonly #lists = new Set<string>()
  /** Onceward's own requests, by id. One that has timed out stays, so that its response is kept from the client. */
  readonly #asked = new Map<string, (response: Message) => void>()
  /** The forwarded calls, by progress token. */
  readonly #reporting = new Map<string, ToolCall>()
  #serverEnded = false
  /** When the client's last line came. */
  #heardAt = 0

  constructor(options: RelayOptions) {
    const { client, server, maxBytes } = options
    this.#options = options
    const fromClient = new Lines(maxBytes, {
      line: (line: Buffer): void => this.#fromClient(line),
      tooLong: (id: string | undefined, hasMethod: boolean): void => this.#tooLong(client, maxBytes, id, hasMethod),
    })
    const fromServer = new Lines(MAX_SERVER_MESSAGE_BYTES, {
      line: (line: Buffer): void => this.#fromServer(line),
      tooLong: (id: string | undefined, hasMethod: boolean): void =>
        this.#tooLong(server, MAX_SERVER_MESSAGE_BYTES, id, hasMethod),
    })
    read(client.from, fromClient, server.to, () => void this.#clientEnded())
    read(server.from, fromServer, client.to, () => {})
    server.to.on('error', () => {})
    client.to.on('error', () => client.from.destroy())
  }

  /** Call it when the server has ended. Resolves when each open call has been recorded and answered. */
  async close(): Promise<void> {
    const { client, policy } = this.#options
    this.#serverEnded = true
    client.from.pause()
    await policy.close()
    await new Promise((flushed) => client.to.write('', flushed))
  }

  #fromClient(line: Buffer): void {
    const { policy, server } = this.#options
    const message = Message.parse(line)
    this.#heardAt = policy.clock.monotonic()
    if (message && !this.#serverEnded && policy.protects(message, ONLY)) this.#call(message, line)
    else if (!message || this.#passesToServer(message)) server.to.write(line)
  }

  #passesToServer(message: Message): boolean {
    if (message.method === LIST && message.id !== undefined && this.#lists.add(message.id).size > MAX_OPEN_LISTS)
      this.#lists.delete(this.#lists.keys().next().value ?? '')
    if (message.method !== CANCELLED) return true
    return this.#options.policy.cancelled(ONLY, message.tokenAt(['params', 'requestId']), message.params.reason)
  }

  #fromServer(line: Buffer): void {
    const { policy, client } = this.#options
    const message = Message.parse(line)
    if (message?.method === LIST_CHANGED) policy.catalog.forget()
    else if (message?.method === PROGRESS) {
      const call = this.#reporting.get(message.tokenAt(['params', 'progressToken']) ?? '')
      if (call?.progressed(message) === false) return
    }
    if (!message?.isResponse || !this.#takesResponse(message)) client.to.write(line)
  }

  #takesResponse(response: Message): boolean {
    const { policy, client } = this.#options
    const { id } = response
    if (id === undefined) return false
    const call = policy.callsWith(ONLY, id).find(({ running }) => running)
    const asked = this.#asked.get(id)
    const list = this.#lists.size > 0 && [...this.#lists].find((each) => isEchoOf(id, each))
    if (call) call.answered(response)
    else if (asked && this.#asked.delete(id)) asked(response)
    else if (list && this.#lists.delete(list)) client.to.write(policy.catalog.listed(ONLY, response))
    else return false
    return true
  }

  #call(request: Message, line: Buffer): void {
    const { policy, caller, client, server } = this.#options
    const id = request.id as string
    // Its response could not be told from that of the earlier request.
    if (policy.callsWith(ONLY, id).some((call) => call.incoming.request.id === id && (call.running || !call.forwarded)))
      return void send(client, errorResponse(id, ERRORS.request, 'A request with this id is still open.'))
    const token = progressTokenOf(request)
    const channel: Channel = {
      forward: (call: ToolCall): void => {
        if (token !== undefined) this.#reporting.set(token, call)
        if (server.to.writable) server.to.write(line)
        else call.heard({ kind: 'none', relay: () => send(client, errorResponse(id, ERRORS.internal, ENDED)) })
      },
      pass: (): void => void server.to.write(line),
      stop: (cancel: Buffer): void => void send(server, cancel),
      ask: (method: string, params: object): Promise<Message | undefined> => this.#ask(method, params),
      notify: (notification: Buffer): void => void send(client, notification),
      respond: async (response: Buffer | undefined): Promise<boolean> => !!response && send(client, response),
      close: (): void => {
        if (token !== undefined && this.#reporting.get(token)?.incoming.request === request)
          this.#reporting.delete(token)
      },
    }
    void policy.take({ request, caller, audience: ONLY, connection: ONLY, shared: false, channel })
  }

  #ask(method: string, params: object): Promise<Message | undefined> {
    const id = `onceward-${randomUUID()}`
    if (this.#asked.size >= MAX_OPEN_LISTS || !this.#options.server.to.writable) return Promise.resolve(undefined)
    return new Promise((resolve) => {
      this.#asked.set(JSON.stringify(id), resolve)
      setTimeout(resolve, ASK_TIMEOUT_MS, undefined).unref()
      void send(this.#options.server, Buffer.from(JSON.stringify({ jsonrpc: '2.0', id, method, params })))
    })
  }

  /** Whoever waits for a response to the dropped message gets an error in its place. */
  #tooLong(sender: Peer, limitBytes: number, id: string | undefined, hasMethod: boolean): void {
    const { policy, client, server } = this.#options
    const text = `A message is over Onceward's limit of ${limitBytes} bytes.`
    const call = sender === server && !hasMethod && policy.callsWith(ONLY, id).find(({ running }) => running)
    if (call) call.lost('failed')
    else if (id !== undefined && !hasMethod)
      void send(sender === client ? server : client, errorResponse(id, ERRORS.internal, text))
    else if (id !== undefined || !hasMethod) void send(sender, errorResponse(id ?? 'null', ERRORS.request, text))
  }

  async #clientEnded(): Promise<void> {
    const { policy, server } = this.#options
    const calls = policy.openCalls
    // A script that pipes its requests in closes the pipe at once, and still reads. A client that closes it later
    // has quit, and is sent nothing more about its calls: the Python SDK would throw.
    const hasQuit = policy.clock.monotonic() - this.#heardAt > AT_ONCE_MS
    for (const call of calls.filter(({ forwarded }) => forwarded)) {
      if (hasQuit) call.cancel(false)
      else call.left()
    }
    const done = Promise.all(calls.filter((call) => !call.stopped).map(({ ended }) => ended))
    await Promise.race([done, new Promise((resolve) => setTimeout(resolve, FINISH_MS).unref())])
    server.to.end()
  }
}

/** Reads no faster than `onward` takes what is written to it. */
function read(source: Readable, lines: Lines, onward: Writable, ended: () => void): void {
  const resume = (): unknown => source.resume()
  onward.on('drain', resume).on('close', resume).on('error', resume)
  source.on('data', (chunk: Buffer) => {
    lines.push(chunk)
    if (onward.writableNeedDrain) source.pause()
  })
  finished(source, { writable: false }, () => {
    lines.end()
    ended()
  })
}

/** Writes a message as one line. Resolves to whether the pipe took it. */
function send({ to }: Peer, message: Buffer): Promise<boolean> {
  const isLine = message.indexOf(LF) === message.length - 1
  const line = isLine ? message : Buffer.concat([oneLine(message), NEWLINE])
  return new Promise((resolve) => to.write(line, (error) => resolve(!error)))
}
