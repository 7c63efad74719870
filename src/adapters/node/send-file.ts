import type { ServerResponse } from 'node:http'

interface Sender extends ServerResponse {
  sendFile?: (...args: unknown[]) => unknown
}

/**
 * Express's `sendFile` watches the response's socket, and would stop halfway when the client leaves. It is shown none
 * for as long as `hidden` holds.
 */
export function shelterSendFile(response: Sender, hidden: () => boolean): void {
  const { sendFile } = response
  if (!sendFile) return
  const sheltered = (...args: unknown[]): unknown => {
    let { socket } = response
    Object.defineProperty(response, 'socket', {
      configurable: true,
      get: (): ServerResponse['socket'] => (hidden() ? null : socket),
      set(next: ServerResponse['socket']): void {
        socket = next
        Reflect.set(Object.getPrototypeOf(response), 'socket', next, response)
      },
    })
    return sendFile.apply(response, args)
  }
  response.sendFile = sheltered
}
