import { createInterface } from 'node:readline'
import { type Problems, resultOf } from '../../operator/bulk.js'
import type { DataFlags } from '../options.js'
import { counted, note, print, printable, printJson } from '../output.js'

export interface BulkFlags extends DataFlags {
  readonly all?: boolean
  readonly yes?: boolean
}

/** Throws unless `--yes` was given, or a person at a terminal agrees to the `plan`. */
export async function confirm({ yes }: BulkFlags, plan: string): Promise<void> {
  if (yes) return
  if (!process.stdin.isTTY) throw new Error(`${plan} Nothing was changed: add --yes to go ahead.`)
  const terminal = createInterface({ input: process.stdin, output: process.stderr })
  const answer = await new Promise<string>((resolve) => {
    terminal.once('close', () => resolve('')).question(`${plan} Go ahead? [y/N] `, resolve)
  })
  terminal.close()
  if (!/^y(es)?$/i.test(answer.trim())) throw new Error('Nothing was changed.')
}

/** Says how many were `done`, and why each of the others was not. If there are such, the command fails. */
export function reportBulk(
  { json }: BulkFlags,
  noun: string,
  done: string,
  names: readonly { readonly place?: string; readonly [member: string]: unknown }[],
  problems: Problems,
): void {
  const { settled, refused } = resultOf(names, problems)
  if (json) printJson({ settled, refused })
  else {
    for (const { place, problem } of refused) note(printable(place ? `${place}: ${problem}` : problem))
    print(`${counted(settled, noun)} ${done}.`)
  }
  if (refused.length > 0) throw new Error(`${refused.length} of ${counted(names.length, noun)} could not be ${done}.`)
}
