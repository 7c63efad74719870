import { randomUUID } from 'node:crypto'
import { join } from 'node:path'
import { ROOT, scratchDir } from '../../test/support/processes.js'
import { interleave, row, SECONDS, spread, table } from '../harness/measure.js'

const { createOnceward } = await import(join(ROOT, 'dist/index.js'))
const { guardTools } = await import(join(ROOT, 'dist/tools/index.js'))
const TOOLS = { refund: { execute: async ({ order }) => ({ order, id: 're_1' }) } }

/** A Vercel AI SDK conversation in which that many other refunds have been answered. */
function conversation(calls: number) {
  const turns = Array.from({ length: calls }, (_, order) => {
    const part = { toolCallId: `earlier_${order}`, toolName: 'refund' }
    return [
      { role: 'assistant', content: [{ ...part, type: 'tool-call', input: { order } }] },
      { role: 'tool', content: [{ ...part, type: 'tool-result', output: { type: 'json', value: { order } } }] },
    ]
  })
  return [{ role: 'user', content: 'Go.' }, ...turns.flat()]
}

/** Gives a call of the guarded tool, after that many earlier ones, in the scope that `scopeOf` names. */
export function refunding(once, earlier: number, scopeOf: () => string) {
  const messages = conversation(earlier)
  return () =>
    guardTools(once, TOOLS, { scope: scopeOf() }).refund.execute({ order: -1 }, { toolCallId: randomUUID(), messages })
}

export default async function tools() {
  table('A guarded tool call, one at a time: milliseconds', 'Store', 'Earlier calls', 'First call', 'Replay')
  for (const [name, store] of Object.entries({ memory: { store: 'memory:' }, SQLite: {} })) {
    const once = await createOnceward({ ...store, dataDir: scratchDir() })
    for (const earlier of [0, 100]) {
      const timing = (scopeOf: () => string) => async () => {
        const call = refunding(once, earlier, scopeOf)
        const start = performance.now()
        let calls = 0
        for (; performance.now() - start < SECONDS * 250; calls++) await call()
        return { ms: (performance.now() - start) / calls }
      }
      const { first, replay } = await interleave({ first: timing(randomUUID), replay: timing(() => 'job') })
      row(name, earlier, spread(first.ms), spread(replay.ms))
    }
    await once.close()
  }
}
