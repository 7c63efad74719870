import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { createServer, type IncomingMessage, request } from 'node:http'
import type { AddressInfo } from 'node:net'
import { Readable } from 'node:stream'
import { getRequestListener } from '@hono/node-server'
import { newKey, type Send, send } from '../support/client.js'
import { scratchDir } from '../support/processes.js'

export async function listen(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening')
  return {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    stop() {
      server.closeAllConnections?.()
      server.close()
    },
  }
}

export const listenFetch = (fetch) => listen(createServer(getRequestListener(fetch)))

/** Passes a request on as it is, with the body as a handler reads it. */
export async function forward(upstream: string, method: string, path: string, given: object, body: Buffer) {
  const { host, connection, 'transfer-encoding': _, ...headers } = given as Record<string, string>
  const outgoing = request(upstream, { method, path, headers: { ...headers, 'content-length': body.length } })
  const [answer] = await once(outgoing.on('error', () => {}).end(body), 'response')
  return answer as IncomingMessage
}

export function responseOf(answer: IncomingMessage) {
  const headers = new Headers()
  for (const [name, values] of Object.entries(answer.headersDistinct)) {
    if (!/^(connection|keep-alive|transfer-encoding)$/.test(name)) for (const each of values) headers.append(name, each)
  }
  const body = answer.statusCode === 204 ? void answer.resume() : (Readable.toWeb(answer) as ReadableStream)
  return new Response(body, { status: answer.statusCode, headers })
}

/** Sends the requests one after another, under one key. */
export async function underOneKey(url: string, ...requests: Send[]) {
  const [key, answers] = [newKey(), []]
  for (const each of requests) answers.push(await send(url, '/', { key, ...each }))
  return answers
}

export const base = () => ({ store: 'memory:', dataDir: scratchDir(), warn() {} })
export const PROSE = { text: 'words '.repeat(2000) }
export const DOWNLOAD = randomBytes(3 * 1024 * 1024)

/** Gives a first piece, and the rest only after `resume`. */
export async function* download(resume: Promise<unknown>) {
  yield DOWNLOAD.subarray(0, 1000)
  await resume
  for (let at = 1000; at < DOWNLOAD.length; at += 50_000) yield DOWNLOAD.subarray(at, at + 50_000)
}
