import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { WebSocket, WebSocketServer } from 'ws'
import {
  cpuMicros,
  interleave,
  memoryMb,
  ratio,
  ratioTable,
  SECONDS,
  startOnceward,
  startPeer,
} from '../harness/measure.js'
import { prose } from '../harness/payloads.js'

const IDLE_CONNECTIONS = 4000
const BARE = 'bare `ws` relay'

/** Speaks just enough of OpenClaw's protocol: the handshake, and an answer to each request. */
async function startMockGateway() {
  const server = new WebSocketServer({ port: 0, host: '127.0.0.1' }).on('connection', (socket) => {
    socket.on('error', () => {}).send('{"type":"event","event":"connect.challenge","payload":{"nonce":"n"}}')
    socket.on('message', (data) => {
      const { id, method, params } = JSON.parse(String(data))
      const payload = method === 'connect' ? { type: 'hello-ok', auth: { role: 'operator', scopes: [] } } : params
      socket.send(JSON.stringify({ type: 'res', id, ok: true, payload }))
    })
  })
  await once(server, 'listening')
  return { url: `http://127.0.0.1:${server.address().port}`, stop: () => server.close() }
}

async function connect(url: string) {
  const socket = new WebSocket(url.replace('http', 'ws'), { perMessageDeflate: false })
  await once(socket, 'message')
  socket.send(JSON.stringify({ type: 'req', id: 'c', method: 'connect', params: { auth: { token: 'bench' } } }))
  await once(socket, 'message')
  return socket
}

/** 16 connections keep 8 requests open each. The relay is not the only busy process, so its own CPU time is counted too. */
async function frames(relay: { url: string; pid: number }, method: string, bytes: number) {
  const sockets = await Promise.all(Array.from({ length: 16 }, () => connect(relay.url)))
  const [prefix, text] = [randomUUID(), prose(bytes)]
  let [sent, answered] = [0, 0]
  const cpuBefore = cpuMicros(relay.pid)
  for (const socket of sockets) {
    const key = () => (method === 'send' ? `"idempotencyKey":"${prefix}${sent}",` : '')
    const ask = () =>
      socket.send(`{"type":"req","id":"${++sent}","method":"${method}","params":{${key()}"text":"${text}"}}`)
    socket.on('message', () => ask(answered++))
    for (let open = 0; open < 8; open++) ask()
  }
  await sleep(SECONDS * 1000)
  const result = { rate: (2 * answered) / SECONDS, perCpuSecond: (2e6 * answered) / (cpuMicros(relay.pid) - cpuBefore) }
  for (const socket of sockets) socket.removeAllListeners('message').close()
  await sleep(200)
  return result
}

export default async function relay() {
  const gateway = await startMockGateway()
  const starters = {
    ours: () => startOnceward(gateway.url, undefined, { gateway: { preset: 'openclaw' } }),
    bare: () => startPeer('bare-relay.mjs', gateway.url),
  }
  const [ours, bare] = [await starters.ours(), await starters.bare()]
  ratioTable('The WebSocket relay')
  for (const bytes of [200, 16_000]) {
    const results = await interleave(
      { ours: () => frames(ours, 'status', bytes), bare: () => frames(bare, 'status', bytes) },
      3,
    )
    ratio(`Frames a second, ${bytes} B, no deduplication`, results.ours.rate, BARE, results.bare.rate, '0.8x')
    ratio("The same, per second of the relay's CPU", results.ours.perCpuSecond, BARE, results.bare.perCpuSecond, '0.8x')
  }
  const keyed = await interleave({ ours: () => frames(ours, 'send', 200), bare: () => frames(bare, 'send', 200) }, 3)
  ratio('Frames a second, 200 B, deduplicated on SQLite', keyed.ours.rate, BARE, keyed.bare.rate)
  await Promise.all([ours.stop(), bare.stop()])

  const idle = (start) => async () => {
    const server = await start()
    const open = async (count: number) => {
      const sockets = []
      while (sockets.length < count)
        sockets.push(...(await Promise.all(Array.from({ length: 50 }, () => connect(server.url)))))
      await sleep(500)
      return { sockets, mb: memoryMb(server.pid) }
    }
    // The first connections also pay for compiled code and a larger young heap.
    const [first, second] = [await open(IDLE_CONNECTIONS / 2), await open(IDLE_CONNECTIONS)]
    for (const socket of [...first.sockets, ...second.sockets]) socket.terminate()
    await server.stop('SIGKILL')
    return { kb: ((second.mb - first.mb) * 1024) / IDLE_CONNECTIONS }
  }
  const memory = await interleave({ ours: idle(starters.ours), bare: idle(starters.bare) }, 1)
  ratio('KiB per idle connection', memory.ours.kb, BARE, memory.bare.kb)
  gateway.stop()
}
