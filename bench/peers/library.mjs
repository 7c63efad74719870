// One library, guarding a function that returns at once. Arguments: library, Redis URL, bytes in and out, data folder.
import { randomUUID } from 'node:crypto'
import { obey } from './drive.mjs'

const [name, url, bytes, dataDir] = process.argv.slice(2)
const TTL_SECONDS = 48 * 3600
const lines = Array.from({ length: Math.round(bytes / 50) }, (_, index) => ({
  sku: `sku-${index}`,
  quantity: 2,
  cents: 1250,
}))
const input = { customer: 'cus_9f3a', currency: 'eur', lines }
let effects = 0
const pay = async () => ({ id: `ch_${effects++}`, status: 'succeeded', lines })

const LIBRARIES = {
  async onceward() {
    const once = await (await import('../../dist/index.js')).createOnceward({ store: url, dataDir })
    return (key) => once.run({ route: 'charge', key, input }, pay)
  },
  async powertools() {
    const { IdempotencyConfig, makeIdempotent } = await import('@aws-lambda-powertools/idempotency')
    const { CachePersistenceLayer } = await import('@aws-lambda-powertools/idempotency/cache')
    // Without a timer for each command the client is much faster.
    const client = await (await import('@redis/client'))
      .createClient({ url, commandOptions: { timeout: undefined } })
      .connect()
    // With no key path it hashes the whole event, so that it takes the input into account as the others do.
    const config = new IdempotencyConfig({ expiresAfterSeconds: TTL_SECONDS })
    config.registerLambdaContext({ getRemainingTimeInMillis: () => 15_000 })
    const guarded = makeIdempotent(pay, { persistenceStore: new CachePersistenceLayer({ client }), config })
    return (key) => guarded({ key, input })
  },
  async 'node-idempotency'() {
    const storage = new (await import('@node-idempotency/storage-adapter-redis')).RedisStorageAdapter({ url })
    await storage.connect()
    const idempotency = new (await import('@node-idempotency/core')).Idempotency(storage, {
      cacheTTLMS: TTL_SECONDS * 1000,
    })
    return async (key) => {
      const request = { method: 'POST', path: 'charge', headers: { 'idempotency-key': key }, body: input }
      const stored = await idempotency.onRequest(request)
      if (stored) return stored.body
      const body = await pay()
      await idempotency.onResponse(request, { body })
      return body
    }
  },
}

const run = await LIBRARIES[name]()
const KEYS = 50_000
const used = randomUUID()
let [primed, next] = [undefined, 0]

obey({
  fresh() {
    const prefix = randomUUID()
    return (index) => run(prefix + index)
  },
  async replayed() {
    for (let at = 0; at < KEYS && primed === undefined; at += 100)
      await Promise.all(Array.from({ length: 100 }, (_, index) => run(used + (at + index))))
    primed ??= effects
    if (effects !== primed) throw new Error(`${name} ran a replayed call again`)
    return () => run(used + (next++ % KEYS))
  },
})
