import { createHash } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { describe, expect, test, vi } from 'vitest'
import { systemClock } from '../../src/base/async/clock.js'
import { ColdArchive } from '../../src/engine/archive/archive.js'
import { ArchiveOperator } from '../../src/engine/archive/operator.js'
import { ArchiveScan } from '../../src/engine/archive/scan.js'
import { ArchiveStorage } from '../../src/engine/archive/storage.js'
import { Engine } from '../../src/engine/engine.js'
import { recordId } from '../../src/engine/record/identity.js'
import { DEFAULT_POLICY } from '../../src/engine/record/record.js'
import { Segments } from '../../src/engine/streams/segments.js'
import { MemoryStore } from '../../src/store/memory/store.js'
import { FolderObjects } from '../../src/store/objects/folder.js'
import { Records } from '../../src/store/records.js'
import { filesUnder, MIB } from '../objects/support.js'
import { scratchDir, until } from '../support/processes.js'
import { gate } from '../support/upstream.js'

const HASH = createHash('sha256').digest('hex')
const DAY_MS = 86_400_000

function deployment() {
  let aheadMs = 0
  const clock = { ...systemClock, now: () => Date.now() + aheadMs }
  const folder = scratchDir()
  const objects = new FolderObjects(folder, 30_000)
  const records = new Records(new MemoryStore({ clock, warn: () => {} }), { clock })
  const archive = new ColdArchive(new ArchiveStorage(objects), records, new Segments(records, undefined), 2 * DAY_MS)
  async function run(answer: string, graceMs = 0) {
    const engine = new Engine({ records, namespace: 'default', archive, warn: () => {} })
    const policy = { ...DEFAULT_POLICY, route: 'r', ttlMs: DAY_MS, graceMs }
    const claim = await engine.begin({ hash: HASH, tenant: 't', caller: 'c', fingerprint: 'f', policy })
    await claim.complete({ status: 200, headers: [] }, Buffer.from(answer))
    await engine.close()
  }
  return {
    objects,
    archive,
    run,
    pass(days: number) {
      aheadMs += days * DAY_MS
    },
    collect: async () => archive.collect(HASH, await records.read(recordId(HASH))),
    onDisk: () =>
      filesUnder(folder)
        .map((file) => readFileSync(file, 'latin1'))
        .join(),
  }
}

describe.for(['redact', 'forget'])('%s', (action) => {
  test('keeps a live answer from ever arriving, and erases earlier uses of its key', async () => {
    const { archive, run, pass, collect, onDisk } = deployment()
    await run('first secret')
    pass(1)
    await run('second secret')
    expect(onDisk()).toContain('first secret')
    await new ArchiveOperator(archive)[action](HASH)
    pass(1)
    await collect()
    expect(onDisk()).not.toContain('secret')
    expect((await archive.storage.find(HASH)).map(({ body }) => body)).toEqual(
      action === 'redact' ? ['redacted', 'redacted'] : [],
    )
  })

  test.for(['goes on', 'dies'])('wins over a write that was on its way, whose writer then %s', async (fate) => {
    const { objects, archive, run, pass, collect, onDisk } = deployment()
    await run('secret')
    pass(1)
    const [reached, held] = [gate(), gate()]
    vi.spyOn(objects, 'put').mockImplementationOnce(async (name, bytes) => {
      reached.open()
      await held.opened
      await FolderObjects.prototype.put.call(objects, name, bytes)
      if (fate === 'dies') vi.spyOn(objects, 'get').mockRejectedValueOnce(new Error('died'))
    })
    const collecting = collect().catch(() => {})
    await reached.opened
    await new ArchiveOperator(archive)[action](HASH)
    held.open()
    await collecting
    if (fate === 'dies') await archive.storage.find(HASH)
    expect(onDisk()).not.toContain('secret')
  })

  test('says so when the archive cannot be reached', async () => {
    const { objects, archive, run } = deployment()
    await run('secret')
    vi.spyOn(objects, 'list').mockRejectedValue(new Error('down'))
    await expect(new ArchiveOperator(archive)[action](HASH)).rejects.toThrow(`Run: onceward archive ${action} ${HASH}`)
  })
})

test('a large answer outlasts a grace that is longer than the hold', async () => {
  const { archive, run, pass, collect } = deployment()
  await run('x'.repeat(2 * MIB), 5 * DAY_MS)
  pass(6)
  await collect()
  expect(await archive.storage.find(HASH)).toMatchObject([{ body: 'stored', bytes: 2 * MIB }])
})

test('one instance scans at a time, and another takes over when it is not heard of', async () => {
  const { archive, pass } = deployment()
  const { store } = archive.records
  const held = gate()
  const scan = vi.spyOn(store, 'scan').mockImplementation(async function* () {
    await held.opened
    yield []
  })
  const reads = vi.spyOn(store, 'read')
  const scans = [0, 1, 2].map(() => new ArchiveScan(archive, 10, () => {}))
  await until('many ticks', () => reads.mock.calls.length > 30)
  expect(scan).toHaveBeenCalledTimes(1)
  pass(1)
  await until('a takeover', () => scan.mock.calls.length === 2)
  held.open()
  await Promise.all(scans.map((each) => each.close()))
})
