// A streamed answer, replayed from its first byte.
import { randomUUID } from 'node:crypto'
import { Hono } from 'hono'
import { streamSSE } from 'hono/streaming'
import { onceward } from 'onceward/hono'

const idempotency = await onceward()
const app = new Hono().use(idempotency)
let runs = 0
app.post('/answer', (context) =>
  streamSSE(context, async (stream) => {
    runs++
    for (const data of ['one', 'two']) await stream.writeSSE({ data })
  }),
)

const request = { method: 'POST', headers: { 'idempotency-key': randomUUID() } }
const ask = async () => (await app.request('/answer', request)).text()
const [first, second] = await Promise.all([ask(), ask()])
console.log(`${runs} run, same events: ${first === second}`)
await idempotency.close()
