import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { type IncomingMessage, request } from 'node:http'
import { buffer } from 'node:stream/consumers'

export interface Send {
  /** `null` sends none. */
  key?: string | null
  method?: string
  body?: string | Buffer
  headers?: object
  localAddress?: string
}

export const newKey = () => randomUUID()

/** Starts a request on a connection of its own, with the path exactly as written. */
export function open(base: string, path: string, options: Send = {}) {
  const { key, method = 'POST', body = method === 'GET' || method === 'HEAD' ? undefined : '{"amount":100}' } = options
  const headers = {
    ...(body !== undefined && { 'content-type': 'application/json', 'content-length': Buffer.byteLength(body) }),
    ...(typeof key === 'string' && { 'idempotency-key': key }),
    ...options.headers,
  }
  if (headers['transfer-encoding']) delete headers['content-length']
  const outgoing = request(base, { path, method, headers, agent: false, localAddress: options.localAddress })
  const response = once(outgoing, 'response').then(([incoming]) => incoming as IncomingMessage)
  response.catch(() => {})
  outgoing.on('error', () => {}).end(body)
  return { response, hangUp: () => outgoing.destroy() }
}

export async function read(response: IncomingMessage) {
  const body = await buffer(response)
  const text = body.length < 50_000_000 ? body.toString() : ''
  const { statusCode: status, headers } = response
  const isProblem = headers['content-type'] === 'application/problem+json'
  return {
    status,
    headers,
    body,
    text,
    code: isProblem ? JSON.parse(text).code : undefined,
    json: () => JSON.parse(text),
  }
}

export async function send(base: string, path: string, options: Send = {}) {
  return read(await open(base, path, options).response)
}

/** Gathers a streamed answer while the test goes on. `ended` tells whether it closed cleanly. */
export function gather(response: IncomingMessage) {
  const chunks: Buffer[] = []
  response.on('data', (chunk) => chunks.push(chunk)).on('error', () => {})
  const ended = new Promise<'complete' | 'aborted'>((resolve) =>
    response.on('close', () => resolve(response.complete ? 'complete' : 'aborted')),
  )
  return { text: () => Buffer.concat(chunks).toString(), ended, headers: response.headers }
}
