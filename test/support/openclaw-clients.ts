import { createHash, createPublicKey, generateKeyPairSync, randomUUID, sign } from 'node:crypto'
import { once } from 'node:events'
import { type AddressInfo, connect, createServer } from 'node:net'
import { join } from 'node:path'
import { pipeline } from 'node:stream'
import { pathToFileURL } from 'node:url'
import { OPENCLAW_MODULES } from './openclaw.js'
import { until } from './processes.js'

const rawKeyOf = (pem: string) => createPublicKey(pem).export({ format: 'jwk' }).x

export function newDevice() {
  const { publicKey, privateKey } = generateKeyPairSync('ed25519', {
    publicKeyEncoding: { type: 'spki', format: 'pem' },
    privateKeyEncoding: { type: 'pkcs8', format: 'pem' },
  })
  const deviceId = createHash('sha256').update(rawKeyOf(publicKey), 'base64url').digest('hex')
  return { deviceId, publicKeyPem: publicKey, privateKeyPem: privateKey }
}

/** OpenClaw's official client, once it has its `hello-ok`. It does not reconnect by itself. */
export async function connectClient(url: string, options: object) {
  const entry = join(OPENCLAW_MODULES, '@openclaw', 'gateway-client', 'dist', 'index.mjs')
  const { GatewayClient } = await import(/* @vite-ignore */ pathToFileURL(entry).href)
  const hostDeps = {
    signDevicePayload: (pem: string, payload: string) => sign(null, Buffer.from(payload), pem).toString('base64url'),
    publicKeyRawBase64UrlFromPem: rawKeyOf,
  }
  let client
  const hello = await new Promise((onHelloOk, reject) => {
    const fail = (error: Error) => {
      reject(error)
      client.stop()
    }
    client = new GatewayClient({
      url: url.replace(/^http/, 'ws'),
      hostDeps,
      requestTimeoutMs: 150_000,
      onHelloOk,
      onConnectError: fail,
      onClose: (code: number, reason: string) => fail(new Error(`closed with ${code}: ${reason}`)),
      ...options,
    })
    client.start()
  })
  return Object.assign(client, { hello })
}

export function connectOperator(url: string, token: string, more: object = {}) {
  return connectClient(url, { token, clientName: 'cli', mode: 'cli', scopes: ['operator.admin'], ...more })
}

/** A node that counts the commands it is given, across its connections. It reports only when the test says so. */
export function createNode(url: string, token: string) {
  const deviceIdentity = newDevice()
  const commands: string[] = []
  let client
  const onEvent = ({ event, payload }) => {
    if (event !== 'node.invoke.request') return
    commands.push(payload.paramsJSON)
    const result = {
      id: payload.id,
      nodeId: payload.nodeId,
      ok: true,
      payloadJSON: JSON.stringify({ id: randomUUID() }),
    }
    client.request('node.invoke.result', result).catch(() => {})
  }
  const options = { token, deviceIdentity, onEvent, role: 'node', mode: 'node', clientName: 'node-host', scopes: [] }
  const node = {
    id: deviceIdentity.deviceId,
    runs: (marker: string) => commands.filter((command) => command.includes(marker)).length,
    async connect() {
      await client?.stopAndWait()
      client = await connectClient(url, { ...options, caps: ['system'], commands: ['system.run', 'system.notify'] })
    },
    /** Connects, and has `operator` approve the node's commands. */
    async pair(operator) {
      await node.connect()
      const mine = async () =>
        (await operator.request('node.pair.list', {})).pending.find(({ nodeId }) => nodeId === node.id)
      const { requestId } = await until('the pairing request', mine)
      await operator.request('node.pair.approve', { requestId })
      await node.connect()
    },
    emit: (event: string, payload: object) =>
      client.request('node.event', { event, payloadJSON: JSON.stringify(payload) }),
    stop: () => client?.stop(),
  }
  return node
}

/** A proxy on loopback that adds `headers` to the first request of each connection, as one before a gateway would. */
export async function startEdge(target: string, headers: object) {
  const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`)
  const server = createServer((client) =>
    client.once('data', (request) => {
      const upstream = connect(Number(new URL(target).port), '127.0.0.1')
      upstream.write(request.toString().replace('\r\n', `\r\n${lines.join('')}`))
      pipeline(client, upstream, client, () => {})
    }),
  )
  await once(server.listen(0, '127.0.0.1'), 'listening')
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, stop: () => void server.close() }
}
