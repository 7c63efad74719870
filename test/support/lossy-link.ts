import { once } from 'node:events'
import { type AddressInfo, connect, createServer, type Socket } from 'node:net'

/** A TCP link to a local port that can lose the reply to one chosen request. */
export async function startLossyLink(port: number) {
  const sockets = new Set<Socket>()
  let trap: { matches: string; sprung: () => void } | undefined
  const server = createServer((client) => {
    const target = connect(port, '127.0.0.1')
    let losing = false
    client.on('data', (data) => {
      if (trap && data.includes(trap.matches)) losing = true
      target.write(data)
    })
    target.on('data', (data) => {
      if (!losing) return void client.write(data)
      trap?.sprung()
      trap = undefined
      client.destroy()
    })
    for (const socket of [client, target]) {
      sockets.add(socket)
      socket.on('error', () => {}).on('close', () => [client, target].map((each) => sockets.delete(each.destroy())))
    }
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  return {
    port: (server.address() as AddressInfo).port,
    /** The next request that holds this text is applied, and its connection is cut before the reply. */
    loseReplyTo: (matches: string) =>
      new Promise<void>((sprung) => {
        trap = { matches, sprung }
      }),
    stop() {
      for (const socket of sockets) socket.destroy()
      server.close()
    },
  }
}
