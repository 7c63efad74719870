import type { IncomingMessage } from 'node:http'
import type { Socket } from 'node:net'
import { Readable } from 'node:stream'

/** Sets a property that the class has only a getter for. */
export function override(target: object, name: string, value: unknown): void {
  Object.defineProperty(target, name, { value, writable: true, configurable: true })
}

/** Makes a request that has been read to its end readable again, so that any parser or handler finds it untouched. */
export function refill(request: IncomingMessage, body: Buffer): void {
  request.removeAllListeners('data').removeAllListeners('end')
  Reflect.apply(Readable, request, [])
  if (body.length > 0) request.push(body)
  request.push(null)
}

/**
 * Hides from a handler that its client has left. Body parsers skip a request whose socket is closed, and Node
 * discards its unread body, so the handler would fail and the failure would be stored.
 * Express gives up on a half-written answer by destroying the socket: `onDestroy` hears of that in its place.
 */
export function shelter(request: IncomingMessage, onDestroy: (error: Error | undefined) => void): void {
  const { socket, destroy } = request
  const standIn = new Proxy(socket, {
    get(target: Socket, name: keyof Socket): unknown {
      if (name === 'readable' || name === 'writable') return true
      if (name === 'destroyed') return false
      if (name === 'destroy') return onDestroy
      const member = target[name]
      return typeof member === 'function' && (name as string) !== 'constructor' ? member.bind(target) : member
    },
  })
  override(request, 'socket', standIn)
  const destroyUnlessLeft = (error?: NodeJS.ErrnoException): IncomingMessage =>
    error?.code === 'ECONNRESET' && socket.destroyed ? request : destroy.call(request, error)
  request.destroy = destroyUnlessLeft
}
