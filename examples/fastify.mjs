// Answers that are bound to the user, so that a token may change between two attempts.
import { randomUUID } from 'node:crypto'
import Fastify from 'fastify'
import { onceward } from 'onceward/fastify'

const USERS = new Map([
  ['Bearer ada-1', 'ada'],
  ['Bearer ada-2', 'ada'],
  ['Bearer eve-1', 'eve'],
])
const app = Fastify()
await app.register(onceward, { principal: (request) => USERS.get(request.headers.authorization) })
app.post('/orders', async () => ({ id: randomUUID() }))

const key = randomUUID()
for (const authorization of USERS.keys()) {
  const answer = await app.inject({
    method: 'POST',
    url: '/orders',
    headers: { authorization, 'idempotency-key': key },
  })
  console.log(authorization, answer.headers['onceward-status'] ?? answer.json().code)
}
await app.close()
