import type { Store, StoreOptions } from '../contract.js'

export async function openRedis(_url: string, _options: StoreOptions): Promise<Store> {
  throw new Error('the redis store is not built yet')
}
