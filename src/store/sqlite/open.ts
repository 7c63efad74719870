import type { Store, StoreOptions } from '../contract.js'

export async function openSqlite(_url: string, _options: StoreOptions): Promise<Store> {
  throw new Error('the sqlite store is not built yet')
}
