// The least that a `ws` relay can do: each frame goes on as it came.
import { WebSocket, WebSocketServer } from 'ws'

const [port, upstream] = process.argv.slice(2)

new WebSocketServer({ port: Number(port), host: '127.0.0.1' }).on('connection', (client) => {
  const server = new WebSocket(upstream.replace('http', 'ws'), { perMessageDeflate: false })
  for (const [from, to] of [
    [client, server],
    [server, client],
  ]) {
    from.on('message', (data, binary) => to.send(data, { binary }))
    from.on('close', () => to.terminate()).on('error', () => to.terminate())
  }
})
