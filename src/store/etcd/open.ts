import type { Store, StoreOptions } from '../contract.js'

export async function openEtcd(_url: string, _options: StoreOptions): Promise<Store> {
  throw new Error('the etcd store is not built yet')
}
