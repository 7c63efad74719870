import { once } from 'node:events'
import { createServer, type Server, type ServerResponse } from 'node:http'
import type { AddressInfo } from 'node:net'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'

const THINKING_MS = 150

/** A chat endpoint with a side effect: it counts its runs, and no two runs give the same answer. */
export class SampleAgent {
  runs = 0
  readonly #server: Server = createServer(async (request, response) => {
    const body = await text(request).catch(() => undefined)
    if (body !== undefined) await this.#answer(body.includes('"stream":true'), response)
  })

  /** Resolves to its URL. */
  async start(): Promise<string> {
    await once(this.#server.listen(0, '127.0.0.1'), 'listening')
    return `http://127.0.0.1:${(this.#server.address() as AddressInfo).port}`
  }

  stop(): void {
    this.#server.close()
    this.#server.closeAllConnections()
  }

  async #answer(streamed: boolean, response: ServerResponse): Promise<void> {
    const content = `Done. Your booking number is ${++this.runs}.`
    response.setHeader('content-type', streamed ? 'text/event-stream' : 'application/json')
    if (!streamed) {
      await sleep(THINKING_MS)
      response.end(JSON.stringify({ choices: [{ message: { role: 'assistant', content }, finish_reason: 'stop' }] }))
      return
    }
    const words = content.split(/(?= )/)
    for (const word of words) {
      response.write(`data: ${JSON.stringify({ choices: [{ delta: { content: word } }] })}\n\n`)
      await sleep(THINKING_MS / words.length)
    }
    response.end('data: [DONE]\n\n')
  }
}
