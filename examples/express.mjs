// An Express server whose first answer is lost, and a client that retries.
import { once } from 'node:events'
import express from 'express'
import { createFetch } from 'onceward/client'
import { onceward } from 'onceward/express'

const idempotency = await onceward({ routes: [{ id: 'charges', match: 'POST /charges' }] })
const app = express().use(idempotency, express.json())
let charges = 0
app.post('/charges', (request, response) => {
  if (++charges === 1) server.closeAllConnections()
  response.status(201).json({ number: charges, cents: request.body.cents })
})
const server = app.listen(0, '127.0.0.1')
await once(server, 'listening')

const send = createFetch({ baseDelayMs: 100 })
const response = await send(`http://127.0.0.1:${server.address().port}/charges`, {
  method: 'POST',
  headers: { 'content-type': 'application/json' },
  body: JSON.stringify({ cents: 1999 }),
})
console.log(`${response.headers.get('onceward-status')}, ${charges} charge:`, await response.json())

server.close()
await idempotency.close()
