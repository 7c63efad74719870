import { ConfigError } from '../errors.js'
import type { Store, StoreOptions } from './contract.js'

type Opener = (url: string, options: StoreOptions) => Promise<Store>

// Each driver is loaded on first use, so that a program pays only for the store it has.
const redis = async (): Promise<Opener> => (await import('./redis/open.js')).openRedis
const postgres = async (): Promise<Opener> => (await import('./postgres/open.js')).openPostgres
const etcd = async (): Promise<Opener> => (await import('./etcd/open.js')).openEtcd

const OPENERS = new Map<string, () => Promise<Opener>>([
  ['sqlite', async (): Promise<Opener> => (await import('./sqlite/open.js')).openSqlite],
  ['memory', async (): Promise<Opener> => (await import('./memory/open.js')).openMemory],
  ['redis', redis],
  ['rediss', redis],
  ['redis+cluster', redis],
  ['rediss+cluster', redis],
  ['redis+sentinel', redis],
  ['rediss+sentinel', redis],
  ['postgres', postgres],
  ['postgresql', postgres],
  ['etcd', etcd],
  ['etcds', etcd],
])

export function storeUrlProblem(url: string): string | undefined {
  if (OPENERS.has(schemeOf(url))) return undefined
  // The URL is not quoted: it may hold a password.
  return `the store URL must start with one of ${[...OPENERS.keys()].map((scheme) => `${scheme}:`).join(' ')}`
}

export async function openStore(url: string, options: StoreOptions): Promise<Store> {
  const load = OPENERS.get(schemeOf(url))
  if (!load) throw new ConfigError(storeUrlProblem(url))
  return (await load())(url, options)
}

function schemeOf(url: string): string {
  return url.slice(0, Math.max(0, url.indexOf(':')))
}
