import { formatSize } from '../../base/units.js'
import type { Finding } from '../contract.js'
import { fail, ok, warn } from '../finding.js'
import { type EtcdClient, NO_SPACE_REMEDY, STATUS, statusOf } from './client.js'
import { AUTO_COMPACTION_REMEDY, type MemberStatus } from './compactor.js'

const MIB = 1024 * 1024
/** Releases before 3.6 do not report their quota. */
const DEFAULT_QUOTA_BYTES = 2048 * MIB
const WARN_SHARE = 0.75

export function diagnoseEtcd(client: EtcdClient): Promise<Finding[]> {
  return Promise.all(
    Object.entries({ alarms, replicas, space }).map(([check, judge]) =>
      judge(check, client).catch((error: unknown) => {
        if (statusOf(error) !== STATUS.permissionDenied) throw error
        return warn(
          check,
          'this etcd user may not look',
          'Run the check with a store URL whose user has the root role.',
        )
      }),
    ),
  )
}

async function alarms(check: string, client: EtcdClient): Promise<Finding> {
  const reply = await client.ask<{ alarms?: { alarm: string }[] }>('maintenance/alarm', { action: 'GET' })
  const raised = [...new Set(reply.alarms?.map(({ alarm }) => alarm))]
  if (raised.length === 0) return ok(check, 'etcd has raised no alarm')
  return fail(
    check,
    `etcd refuses writes under its ${raised.join(' and ')} alarm`,
    raised.includes('CORRUPT') ? 'Replace the damaged member, then run etcdctl alarm disarm.' : NO_SPACE_REMEDY,
  )
}

async function replicas(check: string, client: EtcdClient): Promise<Finding> {
  const { members = [] } = await client.ask<{ members?: { isLearner?: boolean }[] }>('cluster/member/list', {})
  const voters = members.filter((member) => !member.isLearner).length
  const spare = Math.floor((voters - 1) / 2)
  if (spare > 0) return ok(check, `${voters} voting members, of which ${spare} may fail`)
  return warn(
    check,
    `the store stops when any member fails: it has ${voters} voting`,
    'Run three members, and list them all in the store URL.',
  )
}

async function space(check: string, client: EtcdClient): Promise<Finding> {
  const status = await client.ask<MemberStatus & { dbSizeQuota?: string }>('maintenance/status', {})
  const reported = Number(status.dbSizeQuota)
  const quota = reported > 0 ? reported : DEFAULT_QUOTA_BYTES
  const size = Number(status.dbSize ?? 0)
  const limit = `${reported > 0 ? 'its' : 'the default'} quota of ${formatSize(quota)}`
  const detail = `etcd ${status.version} takes up ${Math.ceil(size / MIB)}MiB of ${limit}`
  if (size < quota * WARN_SHARE) return ok(check, detail)
  const fix = `${AUTO_COMPACTION_REMEDY} Run etcdctl defrag --cluster. If it stays full, shorten TTLs or move to Postgres.`
  return warn(check, detail, fix)
}
