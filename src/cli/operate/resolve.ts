import { readFile, stat } from 'node:fs/promises'
import { buffer } from 'node:stream/consumers'
import { z } from 'zod'
import type { Resolution } from '../../engine/record/record.js'
import { ConfigError, messageOf } from '../../errors.js'
import type { OperationVerdict } from '../../operator/operations.js'
import { problemsOf, resolutionIn, VERDICT_SHAPE } from '../../operator/verdict.js'
import { counted, note } from '../output.js'
import { withOperator } from '../with-store.js'
import { type BulkFlags, confirm, reportBulk } from './bulk.js'
import { act, type FilterFlags, filterOf, type TargetFlags } from './keys.js'
import { parseVerdicts } from './verdict-file.js'

export interface ResolveFlags extends TargetFlags, FilterFlags, BulkFlags {
  readonly outcome?: Resolution['outcome']
  readonly attempt?: string
  readonly from?: string
  readonly status?: number
  readonly body?: string
  readonly bodyFile?: string
  readonly contentType: string
}

const VERDICT = z.object(VERDICT_SHAPE).transform(resolutionIn)

export async function resolve(target: string | undefined, flags: ResolveFlags): Promise<void> {
  if (target !== undefined && (flags.all || flags.from !== undefined)) {
    throw new ConfigError('Name one operation, or give --all or --from, but not both.')
  }
  if (flags.from !== undefined) return resolveFrom(flags.from, flags)
  const resolution = await resolutionOf(flags)
  if (flags.all) return resolveAll(resolution, flags)
  if (flags.label || flags.since !== undefined) throw new ConfigError('--label and --since go with --all.')
  await act(target, flags, `resolved as ${resolution.outcome}`, (operations, { hash, attempt }) =>
    operations.resolve({ hash, resolution, attempt: flags.attempt ?? attempt }),
  )
}

async function resolutionOf({ outcome, status, body, bodyFile, contentType }: ResolveFlags): Promise<Resolution> {
  const bodyBase64 = bodyFile === undefined ? undefined : await readFile(bodyFile, 'base64')
  const headers = (body ?? bodyBase64) === undefined ? undefined : { 'content-type': contentType }
  if (outcome === undefined) throw new ConfigError('Give --outcome ran or --outcome not-run.')
  const parsed = VERDICT.safeParse({ outcome, status, headers, body, bodyBase64 })
  if (!parsed.success) throw new ConfigError(`${problemsOf(parsed.error)}.`)
  return parsed.data
}

/** Settles only the attempts that the prompt counted. One that falls into doubt while the prompt waits is left alone. */
function resolveAll(resolution: Resolution, flags: ResolveFlags): Promise<void> {
  return withOperator(flags, async ({ operations }) => {
    const verdicts: OperationVerdict[] = []
    for await (const { hash, attempt } of operations.list({ ...filterOf(flags), state: 'in-doubt' })) {
      verdicts.push({ hash, attempt, resolution })
    }
    const done = `resolved as ${resolution.outcome}`
    if (verdicts.length > 0) await confirm(flags, `${counted(verdicts.length, 'operation')} in doubt would be ${done}.`)
    const names = verdicts.map(({ hash }) => ({ hash }))
    reportBulk(flags, 'operation', done, names, await operations.resolveEach(verdicts))
  })
}

async function resolveFrom(path: string, flags: ResolveFlags): Promise<void> {
  const { bytes, writtenAt } = await readSource(path)
  const { verdicts, undecided } = parseVerdicts(bytes)
  if (undecided > 0) note(`${counted(undecided, 'operation')} with the outcome unknown left in doubt.`)
  await withOperator(flags, async ({ operations }) => {
    const problems = await operations.resolveEach(verdicts.map((verdict) => ({ ...verdict, writtenAt })))
    reportBulk(
      flags,
      'operation',
      'resolved',
      verdicts.map(({ hash, place }) => ({ hash, place })),
      problems,
    )
  })
}

async function readSource(path: string): Promise<{ bytes: Buffer; writtenAt: number | undefined }> {
  if (path === '-') return { bytes: await buffer(process.stdin), writtenAt: undefined }
  try {
    const stats = await stat(path)
    return { bytes: await readFile(path), writtenAt: stats.isFile() ? stats.mtimeMs : undefined }
  } catch (cause) {
    throw new ConfigError(`The verdicts cannot be read: ${messageOf(cause)}`)
  }
}
