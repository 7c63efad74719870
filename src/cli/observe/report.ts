import { writeFile } from 'node:fs/promises'
import { needing } from '../../base/optional.js'
import { gatherFacts } from '../../report/facts.js'
import { printResult } from '../output.js'
import { type SinceFlags, withHistory } from './metrics.js'

export interface ReportFlags extends SinceFlags {
  readonly out: string
  readonly font?: string
}

export async function report(flags: ReportFlags): Promise<void> {
  const { renderReport } = await needing('pdfkit', 'The PDF report', import('../../report/pdf.js'))
  return withHistory(flags, async (history, config, records) => {
    const facts = await gatherFacts(config, records, history, flags.since)
    await writeFile(flags.out, await renderReport(facts, flags.font))
    printResult(flags, { out: flags.out, ...facts, plot: undefined }, `The report is in ${flags.out}.`)
  })
}
