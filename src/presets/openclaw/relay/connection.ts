import { type Refusal, refuse } from '../../../errors.js'
import { errorAnswer, type Frame, parseFields, responseTo } from '../protocol.js'
import { callOf, type KeyedRequest, mayHoldCall } from './calls.js'
import { FrameQueue, type Side } from './frame-queue.js'
import { Handshake } from './handshake.js'
import type { Origin, Peer } from './peer.js'
import { type CallContext, type Link, RelayedCall } from './relayed-call.js'
import { runGivenBy } from './rescue.js'

const MAX_OPEN_CALLS = 4096
const MAX_OPEN_CALL_BYTES = 128 * 1024 * 1024
/** OpenClaw allows 64 KiB a frame before `hello-ok`. Without this limit a stranger could park 25 MiB here. */
const MAX_HANDSHAKE_BYTES = 1024 * 1024
/** When OpenClaw has gone, the client is kept this long at most, to hear how its calls ended. */
const LAST_ANSWERS_MS = 10_000
const RESTARTING = { code: 1012, reason: 'Onceward is restarting' }
const EVENT_START = Buffer.from('{"type":"event"')

export interface ConnectionContext extends CallContext {
  /** How long calls may go on once their client has left, or a drain has begun. */
  readonly timeoutMs: number
  readonly dedupesNodeEvents: boolean
  /** Every connection with an open end or an open call. */
  readonly connections: Set<Connection>
  draining: boolean
}

/** A client and its own connection to OpenClaw. */
export class Connection implements Link {
  readonly up: FrameQueue
  readonly down: FrameQueue
  readonly #context: ConnectionContext
  readonly #client: Side
  readonly #upstream: Side
  #stage: Handshake | Peer
  /** By frame id. An idle connection has no map. */
  #calls: Map<string, RelayedCall> | undefined
  #callBytes = 0
  #openEnds = 2
  #end: { readonly code: number; readonly reason: Buffer | string } | undefined
  #deadline: NodeJS.Timeout | undefined

  constructor(context: ConnectionContext, origin: Origin, client: Side, upstream: Side) {
    this.#context = context
    this.#client = client
    this.#upstream = upstream
    this.#stage = new Handshake(origin)
    this.up = new FrameQueue(client.ws, upstream)
    this.down = new FrameQueue(upstream.ws, client)
    context.connections.add(this)
    client.ws
      .on('message', (data: Buffer, binary) => this.#take(this.#fromClient, { data, binary }))
      .on('ping', (data) => this.up.signal('ping', data))
      .on('pong', (data) => this.up.signal('pong', data))
      .on('close', (code, reason) => this.#closed(client, code, reason))
    upstream.ws
      .on('message', (data: Buffer, binary) => this.#take(this.#fromUpstream, { data, binary }))
      .on('ping', (data) => this.#pinged(data))
      .on('pong', (data) => this.down.signal('pong', data))
      .on('close', (code, reason) => this.#closed(upstream, code, reason))
    this.#limitHandshake()
  }

  get ending(): boolean {
    return this.#end !== undefined
  }

  get busy(): boolean {
    return this.#calls !== undefined
  }

  /** Closes once no call is open. A node stays until the `last` round: other connections' calls may be running on it. */
  drain(last: boolean): void {
    if (this.busy || (!last && 'isNode' in this.#stage && this.#stage.isNode)) return
    this.#end ??= RESTARTING
    this.#settle()
  }

  destroy(): void {
    this.#client.ws.terminate()
    this.#upstream.ws.terminate()
  }

  #limitHandshake(): void {
    const { socket } = this.#client
    let bytes = 0
    const count = (chunk: Buffer): void => {
      bytes += chunk.length
      if (!(this.#stage instanceof Handshake)) socket.off('data', count)
      else if (bytes > MAX_HANDSHAKE_BYTES && this.#stage.speaksProtocol) this.destroy()
    }
    socket.on('data', count)
  }

  /** A fault in handling a frame ends its connection, and not the process. */
  #take(handle: (frame: Frame) => void, frame: Frame): void {
    try {
      handle.call(this, frame)
    } catch (error) {
      this.#fail(error)
    }
  }

  #fail(error: unknown): void {
    this.#context.log.error({ err: error }, 'A WebSocket connection failed unexpectedly')
    this.destroy()
  }

  #fromClient(frame: Frame): void {
    const stage = this.#stage
    const passes = stage instanceof Handshake ? stage.fromClient(frame) : !this.#takesCall(frame, stage)
    if (passes) this.up.send(frame)
  }

  #takesCall(frame: Frame, peer: Peer): boolean {
    if (!mayHoldCall(frame.data, peer) || (peer.isNode && !this.#context.dedupesNodeEvents)) return false
    const request = parseFields(frame.data)
    const { id } = request
    if (request.type !== 'req' || typeof id !== 'string' || !id) return false
    const call = callOf(request, peer)
    if (!call) return false
    const refusal = call.kind === 'call' ? this.#refusalOf(call, id, frame) : call
    if (refusal) this.down.send(responseTo(id, errorAnswer(refusal)))
    else if (call.kind === 'call') void this.#run(new RelayedCall(this.#context, this, peer, call, id), id, frame)
    return true
  }

  #refusalOf(call: KeyedRequest, id: string, { data }: Frame): Refusal | undefined {
    // A drain still takes a report, since it ends work that is under way and its node would not send it again.
    if (this.#context.draining && !call.report) return refuse('draining', { retryAfterMs: 1000 })
    if (this.#calls?.has(id)) {
      return refuse('bad_request', { detail: 'A call with this frame id is still open. Give each frame its own id.' })
    }
    const full = (this.#calls?.size ?? 0) >= MAX_OPEN_CALLS || this.#callBytes + data.length > MAX_OPEN_CALL_BYTES
    if (!full) return undefined
    const detail = `A connection may have ${MAX_OPEN_CALLS} calls or ${MAX_OPEN_CALL_BYTES} bytes open. Retry with the same key.`
    return refuse('overloaded', { detail, retryAfterMs: 1000 })
  }

  async #run(call: RelayedCall, id: string, frame: Frame): Promise<void> {
    const calls = this.#calls ?? new Map<string, RelayedCall>()
    this.#calls = calls.set(id, call)
    this.#callBytes += frame.data.length
    // A slow client must not keep an answer from being stored.
    this.down.allowPause(false)
    await call.run(frame).catch((error: unknown) => this.#fail(error))
    this.#callBytes -= frame.data.length
    calls.delete(id)
    if (calls.size > 0) return
    this.#calls = undefined
    this.down.allowPause(true)
    this.#settle()
  }

  #fromUpstream(frame: Frame): void {
    const stage = this.#stage
    if (stage instanceof Handshake) {
      const answered = stage.fromUpstream(frame)
      this.down.send(frame)
      this.#stage = answered?.peer ?? stage
      for (const held of answered?.held ?? []) this.#fromClient(held)
    } else if (!this.#takesAnswer(frame) && !this.#takesRun(frame, stage)) this.down.send(frame)
  }

  #takesAnswer(frame: Frame): boolean {
    if (!this.#calls || EVENT_START.equals(frame.data.subarray(0, EVENT_START.length))) return false
    const answer = parseFields(frame.data)
    return answer.type === 'res' && this.#calls.get(answer.id as string)?.takeResponse(answer, frame) === true
  }

  /** The grant is stored before the node hears of the run, so that no report can overtake it. */
  #takesRun(frame: Frame, peer: Peer): boolean {
    const { rescue } = this.#context
    const run = rescue && peer.isNode && !this.ending && runGivenBy(frame.data)
    if (!run) return false
    const slot = this.down.reserve(frame)
    void rescue.grant(peer, run).then(() => {
      this.down.fill(slot, frame)
      this.#settle()
    })
    return true
  }

  /** OpenClaw drops a connection that misses a ping. While a call is open the relay answers, in case the client has gone. */
  #pinged(data: Buffer): void {
    if (this.busy) this.up.signal('pong', data)
    this.down.signal('ping', data)
  }

  #closed(end: Side, code: number, reason: Buffer): void {
    const isUpstream = end === this.#upstream
    this.#openEnds--
    this.#end ??= { code, reason }
    if (isUpstream) for (const call of this.#calls?.values() ?? []) call.upstreamClosed()
    this.up.regulate()
    this.down.regulate()
    clearTimeout(this.#deadline)
    if (this.#openEnds > 0)
      this.#deadline = setTimeout(() => this.destroy(), isUpstream ? LAST_ANSWERS_MS : this.#context.timeoutMs)
    this.#settle()
  }

  /** Passes a close on once nothing is left to answer or to store. */
  #settle(): void {
    const end = this.#end
    if (!end || this.busy) return
    if (this.#openEnds === 0) this.#context.connections.delete(this)
    else if (this.down.isEmpty) for (const queue of [this.up, this.down]) queue.close(end.code, end.reason)
  }
}
