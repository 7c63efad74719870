// Fastify, @node-idempotency/core with its Redis adapter, and undici. Bodies stay text, so no JSON is parsed.
import { Idempotency } from '@node-idempotency/core'
import { RedisStorageAdapter } from '@node-idempotency/storage-adapter-redis'
import Fastify from 'fastify'
import { Pool } from 'undici'

const [port, upstream, redisUrl] = process.argv.slice(2)
const storage = new RedisStorageAdapter({ url: redisUrl })
await storage.connect()
const idempotency = new Idempotency(storage, { cacheTTLMS: 48 * 3_600_000 })
const pool = new Pool(upstream)

const app = Fastify({ logger: false, bodyLimit: 32 * 1024 * 1024 })
app.removeAllContentTypeParsers()
app.addContentTypeParser('*', { parseAs: 'string' }, (_, body, done) => done(null, body))
app.post('/*', async ({ method, url: path, headers, body }, reply) => {
  const request = { method, path, headers, body }
  let answer = await idempotency.onRequest(request)
  if (!answer) {
    const response = await pool.request({ method, path, headers, body })
    const additional = { status: response.statusCode, type: response.headers['content-type'] }
    answer = { body: await response.body.text(), additional }
    await idempotency.onResponse(request, answer)
  }
  return reply.code(answer.additional.status).type(answer.additional.type).send(answer.body)
})
await app.listen({ port: Number(port), host: '127.0.0.1' })
