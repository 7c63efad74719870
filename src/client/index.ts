// Nothing that this file reaches may import from Node or from a package: browsers load it as it is.
export { ConfigError, OncewardError } from '../errors.js'
export type { QueueStorage } from './entry.js'
export { createFetch, type FetchOptions, type KeyedFetch, type KeyedResponse, NoAnswerError } from './fetch.js'
export { indexedDbStorage } from './indexed-db-storage.js'
export { newKey, withKey } from './keys.js'
export { type Flushed, OfflineQueue, type Queued, type QueueOptions, type Unreadable } from './queue.js'
