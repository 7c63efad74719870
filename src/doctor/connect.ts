import { once } from 'node:events'
import { connect, type Socket } from 'node:net'
import { type ConnectionOptions, connect as connectTls } from 'node:tls'
import { bareHost } from '../base/address.js'
import { CONNECT_TIMEOUT_MS } from '../http/client/client.js'

/** Connects to a URL's server, and sends nothing. `tls` counts for an https URL. The caller destroys the socket. */
export async function connectTo(url: URL, tls: ConnectionOptions): Promise<Socket> {
  const host = bareHost(url.hostname)
  const secure = url.protocol === 'https:'
  const port = Number(url.port || (secure ? 443 : 80))
  const socket = secure ? connectTls({ host, port, ...tls }) : connect(port, host)
  socket.setTimeout(CONNECT_TIMEOUT_MS, () => socket.destroy(new Error('the connection timed out')))
  await once(socket, secure ? 'secureConnect' : 'connect')
  return socket
}
