import { once } from 'node:events'
import { type AddressInfo, connect, createServer, type Socket } from 'node:net'
import { setTimeout as sleep } from 'node:timers/promises'

/** A TCP link to a local port that can be made slow, silent or cut. */
export async function startLink(port: number) {
  const sockets = new Set<Socket>()
  let state: 'up' | 'silent' | 'cut' = 'up'
  let delayMs = () => 0
  const carry = (from: Socket, to: Socket) => {
    let last: Promise<unknown> = Promise.resolve()
    sockets.add(from.setNoDelay())
    from.on('data', (data) => {
      const waitMs = delayMs()
      if (state === 'up') last = Promise.all([last, waitMs && sleep(waitMs)]).then(() => to.write(data))
    })
    from.on('error', () => {}).on('close', () => last.then(() => sockets.delete(to.destroySoon() ?? to)))
  }
  const server = createServer((client) => {
    if (state === 'cut') return void client.resetAndDestroy()
    const target = connect(port, '127.0.0.1')
    carry(client, target)
    carry(target, client)
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  // A connection that has lost bytes cannot go on.
  const become = (next: typeof state) => {
    if (next === 'cut' || state === 'silent') for (const socket of sockets) socket.destroy()
    state = next
  }
  return {
    port: (server.address() as AddressInfo).port,
    /** Holds each piece of data back, in both directions and in order. */
    delay(next: () => number) {
      delayMs = next
    },
    /** Connections stay open and carry nothing. */
    silence: () => become('silent'),
    cut: () => become('cut'),
    restore: () => become('up'),
    stop() {
      become('cut')
      server.close()
    },
  }
}
