import { ConfigError, messageOf } from '../../errors.js'
import { probeStore } from '../../store/probe.js'
import type { DataFlags } from '../options.js'
import { printJson, printResult } from '../output.js'
import { withStore } from '../with-store.js'

export async function checkStore(flags: DataFlags): Promise<void> {
  try {
    await withStore(flags, async (records) => {
      const writeMs = await probeStore(records)
      const { name } = records.store
      const result = { check: 'idempotency-store', ok: true, store: name, write_ms: writeMs }
      printResult(flags, result, `idempotency-store: ok (${name}, a write took ${writeMs} ms)`)
    })
  } catch (error) {
    if (flags.json && !(error instanceof ConfigError))
      printJson({ check: 'idempotency-store', ok: false, error: messageOf(error) })
    throw error
  }
}
