import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, beforeAll, describe, expect, test } from 'vitest'
import { startLink } from '../drill/link.js'
import { newKey, open, send } from '../support/client.js'
import { startGateway } from '../support/gateway.js'
import { runCli, scratchDir, until } from '../support/processes.js'
import { startS3, weedBinary } from '../support/s3.js'
import { gate, startUpstream } from '../support/upstream.js'
import { digestOf, folderPlace, MIB, noise, s3Place, sendsNoise } from './support.js'

const SIZE = 3 * MIB + 17
const upstream = await startUpstream()
const s3 = weedBinary && startS3()
afterAll(async () => Promise.all([upstream.stop(), (await s3)?.stop()]))

const routes = [
  { id: 'brief', match: 'POST /brief/*', ttl: '3s' },
  { id: 'open', match: 'POST /open/*', on_store_down: 'open' },
]
const start = (objects?: string, more = {}, store = `sqlite:${join(scratchDir(), 'keys.sqlite')}`) =>
  startGateway({ upstream: upstream.url, store, config: { store: { objects, ...more }, routes } })
const fetched = async (url: string, path: string, key: string) => digestOf(await open(url, path, { key }).response)

const PLACES = [
  { name: 'the store', make: async () => undefined },
  { name: 'a folder', make: async () => folderPlace() },
  { name: 'S3', missing: !s3, make: async () => s3Place(await s3, newKey()) },
]

for (const { name, missing, make } of PLACES) {
  describe.skipIf(missing)(`large answers in ${name}`, () => {
    let place
    let first
    let second
    beforeAll(async () => {
      place = await make()
      const store = `sqlite:${join(scratchDir(), 'keys.sqlite')}`
      ;[first, second] = await Promise.all([start(place?.url, {}, store), start(place?.url, {}, store)])
    })
    afterAll(() => Promise.all([first.stop(), second.stop()]))

    /** Runs a large operation, and gives the objects that it added. */
    async function stored(prefix?: string, bytes = SIZE) {
      const path = upstream.path(sendsNoise(bytes), prefix)
      const key = newKey()
      expect(await fetched(first.url, path, key)).toBe(await digestOf(noise(bytes)))
      const hash = upstream.callsTo(path)[0].headers['x-onceward-operation']
      const objects = async () => (await place.keys()).filter((each) => each.includes(hash)).sort()
      return { path, key, objects }
    }

    test.concurrent.for([MIB + 1, 2 * MIB, SIZE])('another instance replays %i bytes', async (bytes) => {
      const { path, key, objects } = await stored(undefined, bytes)
      expect(await fetched(second.url, path, key)).toBe(await digestOf(noise(bytes)))
      expect(upstream.effects(path)).toBe(1)
      if (place) expect(await objects()).toHaveLength(Math.ceil(bytes / MIB))
    })

    test.concurrent('a first caller that does not read stalls nobody, and still gets it all', async () => {
      const path = upstream.path(sendsNoise(24 * MIB))
      const key = newKey()
      const unread = await open(first.url, path, { key }).response
      const expected = await digestOf(noise(24 * MIB))
      expect(await fetched(second.url, path, key)).toBe(expected)
      expect(await digestOf(unread)).toBe(expected)
      expect(upstream.effects(path)).toBe(1)
    })

    test.concurrent.for([true, false])('a duplicate joins halfway (length declared: %s)', async (declared) => {
      const halfway = gate()
      const path = upstream.path(sendsNoise(6 * MIB, { declared, halfway: halfway.opened }))
      const key = newKey()
      const original = fetched(first.url, path, key)
      await upstream.reached(path)
      const joined = await open(second.url, path, { key }).response
      const chunks: Buffer[] = []
      const ended = (async () => {
        for await (const chunk of joined) chunks.push(chunk)
      })()
      await until('the duplicate to catch up', () => chunks.reduce((sum, { length }) => sum + length, 0) >= 2 * MIB)
      halfway.open()
      await ended
      expect([await original, await digestOf(chunks)]).toEqual(Array(2).fill(await digestOf(noise(6 * MIB))))
      expect(upstream.effects(path)).toBe(1)
    })

    if (name === 'the store') return

    test.concurrent('objects go when their answer expires', async () => {
      const { objects } = await stored('/brief')
      expect(await objects()).not.toEqual([])
      await until('the objects to go', async () => (await objects()).length === 0)
    })

    test.concurrent.for([
      ['redact', 410, 1],
      ['forget', 200, 2],
    ])('keys %s removes the objects', async ([command, status, effects]) => {
      const { path, key, objects } = await stored()
      expect((await second.cli('keys', command, key)).code).toBe(0)
      expect(await objects()).toEqual([])
      expect((await send(second.url, path, { key })).status).toBe(status)
      expect(upstream.effects(path)).toBe(effects)
    })

    test.concurrent.for(['missing', 'damaged'])('a %s object is never passed off or run again', async (fault) => {
      const { path, key, objects } = await stored()
      const spoil = (object: string) =>
        fault === 'missing' ? place.remove(object) : place.put(object, Buffer.alloc(99))
      const names = await objects()
      await spoil(names[2])
      await expect(fetched(second.url, path, key)).rejects.toThrow('aborted')
      await spoil(names[0])
      expect(await send(second.url, path, { key })).toMatchObject({ status: 410, code: 'body_unavailable' })
      expect(upstream.effects(path)).toBe(1)
    })
  })
}

test.concurrent.for([true, false])(
  'past max_answer only the first caller gets it (length declared: %s)',
  async (declared) => {
    const place = folderPlace()
    const config = { gateway: { max_answer: '2MiB' }, store: { objects: place.url } }
    const gateway = await startGateway({ upstream: upstream.url, config })
    const path = upstream.path(sendsNoise(8 * MIB, { declared }))
    const key = newKey()
    expect(await fetched(gateway.url, path, key)).toBe(await digestOf(noise(8 * MIB)))
    expect(await send(gateway.url, path, { key })).toMatchObject({ status: 410, code: 'body_unavailable' })
    expect(upstream.effects(path)).toBe(1)
    await until('the unused objects to go', async () => (await place.keys()).length === 0)
    await gateway.stop()
  },
)

test.concurrent('an answer too long to wait in memory for broken storage still reaches its first caller', async () => {
  const { url } = folderPlace()
  const gateway = await start(url)
  rmSync(join(url, 'answers'), { recursive: true })
  writeFileSync(join(url, 'answers'), '')
  const [path, key] = [upstream.path(sendsNoise(40 * MIB)), newKey()]
  expect(await fetched(gateway.url, path, key)).toBe(await digestOf(noise(40 * MIB)))
  expect(await send(gateway.url, path, { key })).toMatchObject({ status: 410, code: 'body_unavailable' })
  expect(upstream.effects(path)).toBe(1)
  expect(gateway.output()).toContain('cannot be saved: ENOTDIR')
  await gateway.stop()
})

describe.skipIf(!s3).concurrent('S3', () => {
  test('while it is silent nothing runs twice, even on a route that fails open, and nothing is lost', async () => {
    const link = await startLink((await s3).port)
    const url = (await s3).url(newKey(), { via: `http://127.0.0.1:${link.port}` })
    const gateway = await start(url, { objects_timeout: '1s' })
    const [before, during] = [0, 1].map(() => ({ path: upstream.path(sendsNoise(SIZE), '/open'), key: newKey() }))
    const expected = await digestOf(noise(SIZE))
    expect(await fetched(gateway.url, before.path, before.key)).toBe(expected)

    link.silence()
    const [refused, journaled, small] = await Promise.all([
      send(gateway.url, before.path, { key: before.key }),
      fetched(gateway.url, during.path, during.key),
      send(gateway.url, upstream.path(), { key: newKey() }),
    ])
    expect([refused.code, journaled, small.status]).toEqual(['store_unavailable', expected, 200])
    await until('a warning', () => gateway.output().includes('did not answer within 1000 ms'))

    link.restore()
    for (const { path, key } of [before, during]) {
      await until('the replay', async () => (await fetched(gateway.url, path, key)) === expected)
      expect(upstream.effects(path)).toBe(1)
    }
    await gateway.stop()
    link.stop()
  })

  test('an archive on S3 takes a large answer, gives it back and erases it', async () => {
    const place = s3Place(await s3, newKey())
    const gateway = await start(place.url, { archive: place.url, archive_every: '200ms' })
    const [path, key] = [upstream.path((response) => response.end('x'.repeat(SIZE)), '/brief'), newKey()]
    await send(gateway.url, path, { key })
    const folders = async () => (await place.keys()).map((name) => name.split('/')[1]).join()
    await until('the move', async () => (await folders()) === 'archive,archive,archive,archive')
    expect((await gateway.cli('archive', 'show', key, '--body')).stdout === 'x'.repeat(SIZE)).toBe(true)
    expect((await gateway.cli('archive', 'forget', key)).code).toBe(0)
    expect(await place.keys()).toEqual([expect.stringMatching(/-erased$/)])
    await gateway.stop()
  })

  test('a wrong secret stops the start, and is not printed', async () => {
    const env = { ONCEWARD_STORE_OBJECTS: (await s3).url('any', { secret: 'not-the-secret' }) }
    const args = ['serve', '--upstream', upstream.url, '--listen', '0', '--data-dir', scratchDir()]
    const { code, stdout, stderr } = await runCli(args, env)
    expect(code).toBe(2)
    expect(stderr).toMatch(/store\.objects cannot be used: S3 bucket onceward: SignatureDoesNotMatch/)
    expect(stdout + stderr).not.toContain('not-the-secret')
  })
})

// The kernel's own record of the peak misses nothing, as sampling could.
describe.skipIf(process.platform !== 'linux')('a 200 MB answer', () => {
  for (const { name, missing, make } of PLACES) {
    test
      .skipIf(missing)
      .concurrent(`is passed on and replayed from ${name} with under 150 MB of added memory`, async () => {
        const gateway = await start((await make())?.url)
        const status = (field: string) =>
          Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${gateway.child.pid}/status`, 'utf8'))[1]) *
          1024
        await send(gateway.url, upstream.path(), { key: newKey() })
        const idle = status('VmRSS')
        const path = upstream.path(sendsNoise(200e6))
        const key = newKey()
        const expected = await digestOf(noise(200e6))
        expect(await fetched(gateway.url, path, key)).toBe(expected)
        expect(await fetched(gateway.url, path, key)).toBe(expected)
        expect(upstream.effects(path)).toBe(1)
        const addedMb = Math.round((status('VmHWM') - idle) / 1e6)
        process.stdout.write(`200 MB answer in ${name}: ${addedMb} MB of added memory\n`)
        expect(addedMb).toBeLessThan(150)
        await gateway.stop()
      })
  }
})
