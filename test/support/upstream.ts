import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { createServer, type IncomingHttpHeaders, type ServerResponse } from 'node:http'
import { createServer as createTlsServer } from 'node:https'
import type { AddressInfo } from 'node:net'
import { buffer } from 'node:stream/consumers'
import { until } from './processes.js'

export interface Call {
  method: string
  url: string
  headers: IncomingHttpHeaders
  body: Buffer
  /** Which call on this path it is, from 1. */
  run: number
}

export type Behaviour = (response: ServerResponse, call: Call) => unknown

/** An answer that no other call gives, so that equal answers prove a replay. */
export function answerOnce(response: ServerResponse, status = 200) {
  response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify({ id: randomUUID() }))
}

/** A promise that the test settles, to hold an upstream call for as long as it likes. */
export function gate() {
  let open = () => {}
  const opened = new Promise<void>((resolve) => {
    open = resolve
  })
  return { open, opened }
}

/** A real server that counts its effects: every request whose body arrived whole. */
export async function startUpstream({ port = 0, tls = undefined } = {}) {
  const calls: Call[] = []
  const behaviours = new Map<string, Behaviour>()
  const byPath = new Map<string, Call[]>()
  const callsTo = (path: string) => byPath.get(path) ?? []
  const server = (tls ? createTlsServer(tls) : createServer()).on('request', async (request, response) => {
    const body = await buffer(request).catch(() => undefined)
    if (!body) return
    const path = request.url.split('?')[0]
    const call = {
      method: request.method,
      url: request.url,
      headers: request.headers,
      body,
      run: callsTo(path).length + 1,
    }
    calls.push(call)
    byPath.set(path, callsTo(path))
    callsTo(path).push(call)
    await (behaviours.get(path) ?? ((each) => answerOnce(each)))(response, call)
  })
  await once(server.listen(port, '127.0.0.1'), 'listening')
  return {
    server,
    url: `${tls ? 'https' : 'http'}://127.0.0.1:${(server.address() as AddressInfo).port}`,
    calls,
    callsTo,
    effects: (path: string) => callsTo(path).length,
    reached: (path: string, count = 1) => until(`call ${count} to ${path}`, () => callsTo(path).length >= count),
    /** A path of its own for one test, so that tests can share the server. */
    path(behaviour?: Behaviour, prefix = '/any') {
      const path = `${prefix}/${randomUUID()}`
      if (behaviour) behaviours.set(path, behaviour)
      return path
    },
    on: (path: string, behaviour: Behaviour) => behaviours.set(path, behaviour),
    async stop() {
      server.closeAllConnections()
      await new Promise((resolve) => server.close(resolve))
    },
  }
}
