import { type Connection, Refused } from './connection.js'

/** The fields of INFO. It is empty where the server hides that command. */
export type Info = Readonly<Record<string, string>>

export async function readInfo(connection: Connection, ...sections: string[]): Promise<Info> {
  try {
    const text = String(await connection.send('info', sections))
    return Object.fromEntries(Array.from(text.matchAll(/^(\w+):(.*)$/gm), ([, name, value]) => [name, value]))
  } catch (error) {
    if (error instanceof Refused && /NOPERM|unknown command/.test(error.message)) return {}
    throw error
  }
}

/** For each replica that has finished its first sync, the seconds since it last answered. */
export function replicaLags(info: Info): number[] {
  return Object.entries(info)
    .filter(([name, value]) => /^slave\d+$/.test(name) && value.includes('state=online'))
    .map(([, value]) => Number(/lag=(\d+)/.exec(value)?.[1] ?? 0))
}

export const EVICTION_FIX = 'Set "maxmemory-policy noeviction" on the primary and its replicas.'

export function evictionProblem(server: string, info: Info): string | undefined {
  const policy = info.maxmemory_policy ?? 'noeviction'
  if (policy === 'noeviction') return undefined
  return `Redis at ${server} has maxmemory-policy ${policy}, so it may forget a key and let an operation run twice.`
}
