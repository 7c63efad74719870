import type { Store, StoreOptions } from '../contract.js'

export async function openMemory(_url: string, _options: StoreOptions): Promise<Store> {
  throw new Error('the memory store is not built yet')
}
