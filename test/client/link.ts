import { createServer, request } from 'node:http'
import { buffer } from 'node:stream/consumers'
import { listen } from '../adapters/servers.js'
import { startGateway } from '../support/gateway.js'
import { startUpstream } from '../support/upstream.js'

type Fate = 'deliver' | 'drop' | 'cut' | 'hold'

/** A counting upstream, the gateway, and in front of them a link that decides the fate of each answer. */
export async function startLossyPath(serve?: (request, response) => boolean) {
  const upstream = await startUpstream()
  const gateway = await startGateway({ upstream: upstream.url })
  const control = { fate: (): Fate => 'deliver' }
  const link = await listen(
    createServer((incoming, response) => {
      if (serve?.(incoming, response)) return
      const { method, headers, url } = incoming
      const outgoing = request(gateway.url + url, { method, headers }, async (answer) => {
        const [body, fate] = [await buffer(answer), control.fate()]
        if (fate === 'drop') response.destroy()
        if (fate === 'cut')
          response.writeHead(answer.statusCode, answer.headers).write(body.subarray(0, 5), () => response.destroy())
        if (fate === 'deliver') response.writeHead(answer.statusCode, answer.headers).end(body)
      })
      incoming.pipe(outgoing.on('error', () => response.destroy()))
    }),
  )
  const stop = async () => {
    link.stop()
    await gateway.stop()
    await upstream.stop()
  }
  return { upstream, url: link.url, control, stop }
}
