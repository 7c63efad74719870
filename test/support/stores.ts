import { join } from 'node:path'
import { openStore } from '../../src/store/open.js'
import { scratchDir } from './processes.js'
import { redisBinary, startRedis } from './redis.js'

/** The stores that every fault is tried on. Several processes can share each. */
export const SHARED_STORES = [
  {
    name: 'SQLite',
    missing: false,
    start: async () => ({ url: `sqlite:${join(scratchDir(), 'keys.sqlite')}`, stop() {} }),
  },
  { name: 'Redis', missing: !redisBinary, start: () => startRedis() },
]

/** Every id and head in a store, as text to search. */
export async function storedBytes(url: string) {
  const store = await openStore(url, { namespace: 'default', timeoutMs: 20_000, warn: () => {} })
  let text = ''
  for await (const page of store.scan('')) for (const { id, value } of page) text += id + value.toString('latin1')
  await store.close()
  return text
}
