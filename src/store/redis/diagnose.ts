import { messageOf } from '../../errors.js'
import type { Finding } from '../contract.js'
import { type Connection, Refused } from './connection.js'
import { EVICTION_FIX, evictionProblem, type Info, readInfo, replicaLags } from './info.js'
import type { Link } from './link.js'
import type { Primary } from './primary.js'
import type { Router } from './router.js'

const MEMORY_WARNING_SHARE = 0.8

type Verdict = Omit<Finding, 'check'>

const ok = (detail: string): Verdict => ({ level: 'ok', detail })
const warn = (detail: string, fix: string): Verdict => ({ level: 'warn', detail, fix })
const fail = (detail: string, fix: string): Verdict => ({ level: 'fail', detail, fix })

export async function diagnose(router: Router): Promise<Finding[]> {
  const findings = await Promise.all(router.primaries.map((primary) => examine(primary, router)))
  if (router.settings.topology === 'cluster') findings.unshift([{ check: 'shards', ...(await shards(router)) }])
  return findings.flat()
}

async function examine(primary: Primary, router: Router): Promise<Finding[]> {
  try {
    const link = primary.link ?? (await primary.connect())
    await link.inspect(primary.groups)
    const { server } = link.connection
    const info = await readInfo(link.connection)
    return [
      { check: 'eviction policy', ...eviction(server, info) },
      { check: 'persistence', ...persistence(server, info, await setting(link.connection, 'appendfsync')) },
      { check: 'replicas', ...replicas(link, info, router.settings.topology !== 'single') },
      { check: 'memory', ...memory(server, info) },
    ]
  } catch (error) {
    return [{ check: 'shards', ...fail(messageOf(error), 'Bring that server back, or fail over to its replica.') }]
  }
}

/** Undefined where CONFIG is disabled, as on most managed servers. */
async function setting(connection: Connection, name: string): Promise<string | undefined> {
  try {
    return ((await connection.send('config', ['get', name])) as Buffer[])[1]?.toString()
  } catch (error) {
    if (error instanceof Refused) return undefined
    throw error
  }
}

async function shards({ primaries, groups }: Router): Promise<Verdict> {
  const shares = primaries.map((primary) => primary.groups.length)
  const detail = `${primaries.length} primaries hold ${shares.join(', ')} of the ${groups.length} hash tags`
  if (shares.reduce((sum, share) => sum + share) < groups.length) {
    return fail(detail, 'Assign every slot to a primary: redis-cli --cluster fix.')
  }
  if (Math.max(...shares) - Math.min(...shares) > 1) {
    return warn(detail, `Spread these slots evenly: ${groups.map((group) => group.slot).join(', ')}.`)
  }
  const connection = primaries.find((primary) => primary.link)?.link?.connection
  if (connection && (await setting(connection, 'cluster-require-full-coverage').catch(() => undefined)) === 'yes') {
    return warn(`${detail}, and all stop when one is down`, 'Set "cluster-require-full-coverage no" on every node.')
  }
  return ok(detail)
}

function eviction(server: string, info: Info): Verdict {
  const problem = evictionProblem(server, info)
  if (problem) return fail(problem, EVICTION_FIX)
  if (info.maxmemory_policy === undefined) {
    return warn(`${server} hides its eviction policy, and the store URL states it`, 'Allow INFO for this user.')
  }
  if (Number(info.evicted_keys) > 0) {
    const fix = 'Find out who changed maxmemory-policy, then clear the count with CONFIG RESETSTAT.'
    return warn(`${server} is noeviction now, but has evicted ${info.evicted_keys} keys`, fix)
  }
  return ok(`${server} is noeviction`)
}

function persistence(server: string, info: Info, fsync: string | undefined): Verdict {
  const fix = 'Set "appendonly yes", with "appendfsync always" or "everysec".'
  if (info.aof_enabled === undefined) return warn(`${server} hides whether it keeps an append-only file`, fix)
  if (info.aof_enabled !== '1') return warn(`${server} has no append-only file: a crash forgets recent keys`, fix)
  if (info.aof_last_write_status === 'err') {
    return fail(`${server} cannot write its append-only file`, 'Free space on its disk; its log has the cause.')
  }
  if (fsync === 'no') return warn(`${server} never syncs its append-only file: a power cut forgets recent keys`, fix)
  const risk = fsync === 'everysec' ? ', so a power cut can lose the last second' : ''
  return ok(`${server} keeps an append-only file${fsync ? ` with appendfsync ${fsync}` : ''}${risk}`)
}

function replicas({ connection, replication }: Link, info: Info, failsOver: boolean): Verdict {
  const count = replicaLags(info).length
  const { server } = connection
  if (replication.problem) {
    return fail(replication.problem, 'Bring the replica back. To go on without it, add replicas=connected to the URL.')
  }
  if (replication.needed > 0)
    return ok(`${server} has each write acknowledged by ${replication.needed} of its replicas`)
  if (count > 0) {
    return warn(
      `writes to ${server} wait for no replica: a failover can forget keys`,
      'Remove "replicas" from the URL.',
    )
  }
  return failsOver ? warn(`${server} has no replica to fail over to`, 'Add a replica.') : ok(`${server} has no replica`)
}

function memory(server: string, info: Info): Verdict {
  if (info.used_memory === undefined) return warn(`${server} hides its memory use`, 'Allow INFO for this user.')
  if (!Number(info.maxmemory)) {
    const fix = 'Set maxmemory, so that a full Redis refuses new operations before the system kills it.'
    return warn(`${server} uses ${info.used_memory_human} and has no limit`, fix)
  }
  const share = Number(info.used_memory) / Number(info.maxmemory)
  const detail = `${server} uses ${info.used_memory_human} of ${info.maxmemory_human}`
  if (share < MEMORY_WARNING_SHARE) return ok(detail)
  return (share < 1 ? warn : fail)(detail, 'Raise maxmemory, add shards or shorten the TTLs.')
}
