import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import type { AddressInfo } from 'node:net'
import { WebSocket, WebSocketServer } from 'ws'
import { type GatewayOptions, startGateway } from '../support/gateway.js'
import { until } from '../support/processes.js'

/** One end of a WebSocket, with all that it has received. */
function tap(ws: WebSocket) {
  const frames = []
  ws.on('error', () => {}).on('message', (data: Buffer, binary) => {
    let json
    try {
      json = JSON.parse(data.toString())
    } catch {}
    frames.push({ data, binary, json })
  })
  const closed = new Promise<[number, string]>((resolve) => ws.on('close', (code, why) => resolve([code, String(why)])))
  return { ws, frames, closed, send: (frame: object) => ws.send(JSON.stringify(frame)) }
}

/** Speaks OpenClaw's handshake on `/`, and keeps every request. On other paths it says nothing of its own. */
export async function startMockOpenClaw(options = {}) {
  const server = new WebSocketServer({ host: '127.0.0.1', port: 0, ...options })
  await once(server, 'listening')
  const requests = []
  const connections = []
  const behaviours = new Map()
  server.on('connection', (ws, upgrade) => {
    const connection = { ...tap(ws), upgrade, name: undefined }
    connections.push(connection)
    if (upgrade.url !== '/') return
    connection.send({ type: 'event', event: 'connect.challenge', payload: { nonce: 'n' } })
    ws.on('message', () => {
      const { type, id, method, params } = connection.frames.at(-1).json ?? {}
      if (type !== 'req') return
      const answer = (fields: object) => connection.send({ type: 'res', id, ...fields })
      const ok = (payload: object = { effect: randomUUID() }) => answer({ ok: true, payload })
      if (method === 'connect') {
        connection.name = params.client.instanceId
        if (params.auth.token === 'wrong') answer({ ok: false, error: { code: 'INVALID_REQUEST', message: 'no' } })
        else ok({ type: 'hello-ok', auth: { role: params.role, scopes: params.scopes } })
        return
      }
      const request = { method, params, text: JSON.stringify(params ?? null), answer, ok, connection }
      requests.push(request)
      const behaviour = [...behaviours].find(([marker]) => request.text.includes(marker))?.[1]
      behaviour ? behaviour(request) : ok()
    })
  })
  const calls = (marker: string) => requests.filter(({ text }) => text.includes(marker))
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    server,
    connections,
    effects: (marker: string) => calls(marker).length,
    reached: (marker: string, count = 1) => until(`request ${count} with ${marker}`, () => calls(marker)[count - 1]),
    /** A new key. Requests that hold it get `behaviour`, or by default a new answer each. */
    key(behaviour = undefined) {
      const key = randomUUID()
      if (behaviour) behaviours.set(key, behaviour)
      return key
    },
    sideOf: ({ name }) => connections.find((connection) => connection.name === name),
    stop() {
      for (const ws of server.clients) ws.terminate()
      server.close()
    },
  }
}

export const silent = () => {}
export const accept = ({ ok, params }) => ok({ runId: params.idempotencyKey, status: 'accepted' })
export const codeOf = (answer) => answer.error?.details?.code
export const emit = (node, event, payload) => node.call('node.event', { event, payloadJSON: JSON.stringify(payload) })

export function startRelay(upstream: { url: string }, options: Partial<GatewayOptions> = {}) {
  return startGateway({ upstream: upstream.url, env: { ONCEWARD_PRESET: 'openclaw' }, ...options })
}

export async function openSocket(url: string, protocols: string[] = [], options = {}) {
  const end = tap(new WebSocket(url, protocols, options))
  await once(end.ws, 'open')
  const answers = (id: string) => end.frames.filter(({ json }) => json?.id === id).map(({ json }) => json)
  const answer = (id: string, count = 1) => until(`answer ${count} to ${id}`, () => answers(id)[count - 1])
  function start(method: string, params: object, id: string = randomUUID()) {
    end.send({ type: 'req', id, method, params })
    return id
  }
  return { ...end, answers, answer, start, call: (method: string, params: object) => answer(start(method, params)) }
}

export function connectParams({ device = 'laptop', token = 'secret', role = 'operator', scopes = ['operator.write'] }) {
  const client = { id: 'cli', instanceId: randomUUID() }
  return { role, scopes, client, auth: { token }, ...(device && { device: { id: device } }) }
}

export async function connect({ url }: { url: string }, who = {}, options = {}) {
  const socket = await openSocket(url, [], options)
  const params = connectParams(who)
  await socket.call('connect', params)
  return { ...socket, name: params.client.instanceId }
}
