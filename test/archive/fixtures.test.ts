import { cpSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { expect, test, vi } from 'vitest'
import { systemClock } from '../../src/base/async/clock.js'
import { tenantsSection } from '../../src/config/tenants.js'
import { ColdArchive } from '../../src/engine/archive/archive.js'
import { ArchiveScan } from '../../src/engine/archive/scan.js'
import { ArchiveStorage } from '../../src/engine/archive/storage.js'
import { MemoryStore } from '../../src/store/memory/store.js'
import { FolderObjects } from '../../src/store/objects/folder.js'
import { Records } from '../../src/store/records.js'
import { TenantBudget } from '../../src/tenants/budget.js'
import { readTenantUsage } from '../../src/tenants/usage.js'
import { filesUnder } from '../objects/support.js'
import { ROOT, scratchDir, until } from '../support/processes.js'

const FIXTURES = join(ROOT, 'test', 'fixtures')
const newer = (frame: Buffer) => Buffer.concat([Buffer.of(2), frame.subarray(1)])
const settings = tenantsSection.parse({ rate: '2/min' })

function storage() {
  const folder = scratchDir()
  cpSync(join(FIXTURES, 'archive-v1'), folder, { recursive: true })
  return { folder, storage: new ArchiveStorage(new FolderObjects(folder, 30_000)) }
}

async function records(change = (frame: Buffer) => frame) {
  const clock = { ...systemClock, now: () => 1_800_000_000_000 }
  const loaded = new Records(new MemoryStore({ clock, warn: () => {} }), { clock })
  for (const [id, value] of Object.entries(JSON.parse(readFileSync(join(FIXTURES, 'fleet-records-v1.json'), 'utf8')))) {
    await loaded.update(id, () => ({ value: change(Buffer.from(value, 'base64')), ttlMs: 60_000 }))
  }
  return loaded
}

test('an archive of format 1 opens', async () => {
  const opened = storage().storage
  const [entry] = await opened.find('a'.repeat(64))
  expect(entry).toMatchObject({ route: 'charges', schema_version: '3', gateway_build: '0.1.0', status: 201 })
  expect(await text(opened.body(entry))).toBe(`${'first piece '.repeat(200)}second piece`)
  expect(await opened.find('b'.repeat(64))).toMatchObject([{ body: 'redacted' }])
})

test('a ledger, a rate budget and an archive turn of format 1 open', async () => {
  const loaded = await records()
  expect((await readTenantUsage(loaded, settings, 'acme')).used_bytes).toBe(1000)
  const refusal = await TenantBudget.of(loaded, settings, () => {}).spend('acme')
  expect([refusal.code, Math.round(refusal.retryAfterMs)]).toEqual(['rate_limited', 30_000])

  const [read, scan, warn] = [vi.spyOn(loaded, 'read'), vi.spyOn(loaded.store, 'scan'), vi.fn()]
  const scanner = new ArchiveScan(new ColdArchive(storage().storage, loaded, undefined, 1), 10, warn)
  await until('a few ticks', () => read.mock.calls.length > 2)
  await scanner.close()
  expect([scan.mock.calls, warn.mock.calls]).toEqual([[], []])
})

test('newer formats are refused by name', async () => {
  const opened = storage()
  for (const file of filesUnder(opened.folder)) writeFileSync(file, newer(readFileSync(file)))
  await expect(opened.storage.find('a'.repeat(64))).rejects.toThrow('An archived envelope has format version 2')
  const loaded = await records(newer)
  await expect(readTenantUsage(loaded, settings, 'acme')).rejects.toThrow('storage ledger has format version 2')
  const refusal = await TenantBudget.of(loaded, settings, () => {}).spend('acme')
  expect(refusal.cause.message).toContain('rate budget has format version 2')
})
