import { type Fields, type Frame, fieldsOf, parseFields } from '../protocol.js'
import { type Origin, type Peer, peerOf } from './peer.js'

/** Watches a connection until OpenClaw accepts it. It changes no frame. */
export class Handshake {
  /** False for a plugin's WebSocket, which may share a path with the protocol's. */
  speaksProtocol = false
  readonly #origin: Origin
  #connect: Fields | undefined
  #held: Frame[] = []
  #isFirst = true

  constructor(origin: Origin) {
    this.#origin = origin
  }

  /**
   * Whether a client's frame may go on. One that follows a `connect` is held until OpenClaw has answered that: a call
   * would otherwise run unclaimed, and a second `connect` could be taken for the one that was checked.
   */
  fromClient(frame: Frame): boolean {
    if (this.#connect) {
      this.#held.push(frame)
      return false
    }
    const request = parseFields(frame.data)
    if (request.type === 'req' && request.method === 'connect') this.#connect = request
    this.speaksProtocol ||= this.#connect !== undefined
    return true
  }

  /** Gives the frames that were held once the `connect` is answered, and the peer if it was accepted. */
  fromUpstream({ data }: Frame): { readonly peer: Peer | undefined; readonly held: Frame[] } | undefined {
    if (this.#isFirst) this.speaksProtocol ||= parseFields(data).event === 'connect.challenge'
    this.#isFirst = false
    const connect = this.#connect
    if (!connect) return undefined
    const { type, id, ok, payload } = parseFields(data)
    if (type !== 'res' || id !== connect.id) return undefined
    this.#connect = undefined
    const hello = fieldsOf(payload)
    const accepted = ok === true && hello.type === 'hello-ok'
    const peer = accepted ? peerOf(this.#origin, fieldsOf(connect.params), hello) : undefined
    return { peer, held: this.#held.splice(0) }
  }
}
