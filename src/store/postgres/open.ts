import type { Store, StoreOptions } from '../contract.js'

export async function openPostgres(_url: string, _options: StoreOptions): Promise<Store> {
  throw new Error('the postgres store is not built yet')
}
