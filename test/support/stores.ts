import { join } from 'node:path'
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
