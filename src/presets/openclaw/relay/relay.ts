import type { ClientRequest, IncomingMessage } from 'node:http'
import type { Duplex } from 'node:stream'
import { setTimeout as sleep } from 'node:timers/promises'
import { WebSocket, WebSocketServer } from 'ws'
import { refuse } from '../../../errors.js'
import { endToEnd, pairsOf } from '../../../http/headers.js'
import { credentialsOf } from '../../../http/policy/credentials.js'
import { upstreamHeaders } from '../../../http/proxy/forwarding.js'
import {
  HANDSHAKE_TIMEOUT_MS,
  relayRefusedUpgrade,
  tunnelTo,
  type UpgradeHandler,
} from '../../../http/proxy/upgrade.js'
import { duplicateWaitMs } from '../../../http/routes/route.js'
import { NodeInbound } from '../../../http/server/node-inbound.js'
import { refuseUpgrade } from '../../../http/server/raw-response.js'
import { EXEC_FINISHED, type InboxEvent } from '../../../inbox/context.js'
import type { PresetContext, PresetService } from '../../preset.js'
import type { Run } from './calls.js'
import { Connection, type ConnectionContext } from './connection.js'
import type { Side } from './frame-queue.js'
import type { Origin } from './peer.js'
import { Rescue } from './rescue.js'

/** OpenClaw's own limits: on a client's frame, and on what it buffers for a client. */
const MAX_CLIENT_FRAME_BYTES = 25 * 1024 * 1024
const MAX_UPSTREAM_FRAME_BYTES = 50 * 1024 * 1024
const CLOSE_GRACE_MS = 1000
const DRAIN_POLL_MS = 20
/** OpenClaw's other WebSocket services. It speaks its protocol on every path that nothing else has taken. */
const OTHER_SERVICES = /^\/(__openclaw__\/worker|desktop\/observe|node-(desktop|portal)\/attach)(\?|$)/
/** Each side of the relay makes a handshake of its own. */
const HANDSHAKE_HEADER = /^sec-websocket-/i

/** OpenClaw's side of an upgrade, and the headers of its answer. */
interface Opened {
  readonly upstream: Side
  readonly headers: readonly string[]
}

function ignore(): void {}

function rescueObstacle({ reachesAgent, dedupesNodeEvents }: PresetContext): string | undefined {
  if (!reachesAgent) {
    return 'agent.url and agent.token are not both set. `onceward init --preset openclaw` writes them.'
  }
  return dedupesNodeEvents ? undefined : 'gateway.node_events.dedupe_enabled is off.'
}

/** Relays OpenClaw's WebSocket protocol, and runs each call that has a key at most once. */
export class Relay implements PresetService {
  readonly #context: PresetContext & ConnectionContext
  readonly #tunnel: UpgradeHandler
  readonly #opened = new WeakMap<IncomingMessage, Opened>()
  readonly #server = new WebSocketServer({
    noServer: true,
    clientTracking: false,
    autoPong: false,
    maxPayload: MAX_CLIENT_FRAME_BYTES,
    handleProtocols: (_: Set<string>, request: IncomingMessage): string | false =>
      this.#opened.get(request)?.upstream.ws.protocol || false,
  }).on('headers', (lines, request) => {
    const headers = this.#opened.get(request)?.headers ?? []
    for (const [name, value] of withoutHandshake(headers)) lines.push(`${name}: ${value}`)
  })

  constructor(options: PresetContext) {
    const { engine, upstream, inbox, observeInbox, log } = options
    const obstacle = rescueObstacle(options)
    if (obstacle) log.warn(`Completions that OpenClaw drops after a reconnect or a restart stay lost: ${obstacle}`)
    const rescue = obstacle ? undefined : new Rescue(engine, inbox)
    const onDuplicateReport = (tenant: string, { sessionKey, runId }: Run): void => {
      const event: InboxEvent = { kind: 'deduped', event: EXEC_FINISHED, runId, ...inbox.address(tenant, sessionKey) }
      observeInbox(event)
    }
    const { timeoutMs } = upstream
    const waitMs = duplicateWaitMs(timeoutMs)
    this.#context = {
      ...options,
      rescue,
      onDuplicateReport,
      timeoutMs,
      waitMs,
      connections: new Set(),
      draining: false,
    }
    this.#tunnel = tunnelTo(upstream)
  }

  readonly upgrade: UpgradeHandler = (request: IncomingMessage, socket: Duplex, head: Buffer): void => {
    const inbound = new NodeInbound(request)
    if (request.headers.upgrade?.toLowerCase() !== 'websocket' || OTHER_SERVICES.test(inbound.url))
      this.#tunnel(request, socket, head)
    else this.#accept(inbound, socket, head).catch((cause) => refuseUpgrade(socket, refuse('bad_request', { cause })))
  }

  /** Refuses new calls, and sends clients away as their calls end. Nodes stay until `others` is done too. */
  async drain(others: Promise<void>): Promise<void> {
    const { connections, timeoutMs } = this.#context
    this.#context.draining = true
    let waiting = true
    void others.finally(() => {
      waiting = false
    })
    const start = performance.now()
    while (waiting || (performance.now() - start < timeoutMs && [...connections].some(({ busy }) => busy))) {
      for (const connection of connections) connection.drain(false)
      await sleep(DRAIN_POLL_MS)
    }
    for (const connection of connections) connection.drain(true)
    const closing = performance.now()
    while (connections.size > 0 && performance.now() - closing < CLOSE_GRACE_MS) await sleep(DRAIN_POLL_MS)
    for (const connection of connections) connection.destroy()
  }

  async #accept(inbound: NodeInbound, socket: Duplex, head: Buffer): Promise<void> {
    const { request, headers } = inbound
    const caller = await this.#context.identify(inbound)
    if ('kind' in caller) return refuseUpgrade(socket, caller)
    const origin: Origin = {
      tenant: caller.tenant,
      credentials: caller.principal ?? credentialsOf(headers, undefined),
      credentialsInVersion1: caller.principal ?? credentialsOf(headers, undefined, 1),
    }
    if (socket.destroyed) return
    const ws = this.#dial(inbound)
    const hangUp = (): void => ws.terminate()
    const unreachable = (cause: Error): void => refuseUpgrade(socket, refuse('upstream_unreachable', { cause }))
    socket.on('close', hangUp)
    // An error is always followed by a close, which is what the connection acts on.
    ws.on('error', ignore).once('error', unreachable)
    ws.once('unexpected-response', (_, response) => {
      ws.off('error', unreachable)
      relayRefusedUpgrade(socket, response)
    })
    ws.once('upgrade', (response) => {
      this.#opened.set(request, { upstream: { ws, socket: response.socket }, headers: endToEnd(response.headers) })
    })
    // Nothing is awaited here, so that OpenClaw's first frame finds its listener.
    ws.once('open', () => {
      ws.off('error', unreachable).removeAllListeners('unexpected-response')
      this.#server.handleUpgrade(request, socket, head, (client) => {
        const { upstream } = this.#opened.get(request) as Opened
        socket.off('close', hangUp)
        new Connection(this.#context, origin, { ws: client.on('error', ignore), socket }, upstream)
      })
    })
  }

  #dial({ request, url: path }: NodeInbound): WebSocket {
    const { upstream } = this.#context
    const offered = request.headers['sec-websocket-protocol']?.split(',').map((name) => name.trim())
    return new WebSocket(upstream.url.origin, offered, {
      ...upstream.tls,
      autoPong: false,
      perMessageDeflate: false,
      handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
      maxPayload: MAX_UPSTREAM_FRAME_BYTES,
      finishRequest(outgoing: ClientRequest): void {
        outgoing.path = upstream.pathFor(path)
        for (const [name, value] of withoutHandshake(upstreamHeaders(request, upstream.forwarding))) {
          if (name === 'host') outgoing.setHeader(name, value)
          else outgoing.appendHeader(name, value)
        }
        outgoing.end()
      },
    })
  }
}

function withoutHandshake(headers: readonly string[]): [string, string][] {
  return pairsOf(headers).filter(([name]) => !HANDSHAKE_HEADER.test(name))
}
