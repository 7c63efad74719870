import { pipeline } from 'node:stream/promises'
import type { ArchiveEntry } from '../../engine/archive/entry.js'
import { pairsOf } from '../../http/headers.js'
import type { ArchivedOperations } from '../../operator/archive.js'
import { note, print, printJson, printResult, printTable } from '../output.js'
import { withOperator } from '../with-store.js'
import { type TargetFlags, targetOf } from './keys.js'

export interface ShowFlags extends TargetFlags {
  readonly id?: string
  readonly body?: boolean
}

export function show(target: string | undefined, flags: ShowFlags): Promise<void> {
  return withOperator(flags, async ({ archive }) => {
    const found = await archive.find(await targetOf(target, flags), flags.id)
    if (flags.body) return printBody(archive, found)
    if (flags.json) return printJson(found)
    for (const [index, { headers, ...fields }] of found.entries()) {
      if (index > 0) print('')
      const lines = pairsOf(headers).map(([name, value]) => ['header', `${name}: ${value}`])
      printTable([...Object.entries(fields), ...lines])
    }
  })
}

export function erase(action: 'redact' | 'forget', target: string | undefined, flags: TargetFlags): Promise<void> {
  const result = action === 'redact' ? 'redacted' : 'forgotten'
  return withOperator(flags, async ({ archive }) => {
    const hash = await archive.erase(await targetOf(target, flags), result)
    printResult(flags, { hash, result }, `Operation ${hash} is ${result} in the archive.`)
  })
}

async function printBody(archive: ArchivedOperations, [entry, other]: readonly ArchiveEntry[]): Promise<void> {
  if (entry?.body !== 'stored') throw new Error(`The archive has no answer for this operation: ${entry?.body}.`)
  if (other) note(`This is the answer of ${entry.id}. The key has other envelopes: choose one with --id.`)
  await pipeline(archive.body(entry), process.stdout, { end: false })
}
