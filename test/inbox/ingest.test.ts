import { describe, expect, test } from 'vitest'
import { cluster, finished, recorder } from './support.js'

const note = { event: 'note', payload: { sessionKey: 's', text: 'hello' } }

describe('the guard', () => {
  test('is by tenant, session, type and run id, and only for the listed types', async () => {
    const { inbox, send, events } = cluster().start()
    const kinds = [await send('r'), await send(' r '), await send('r', ' s '), await send('r', 'S')]
    expect(kinds).toEqual(['enqueued', 'duplicate', 'duplicate', 'enqueued'])
    const started = { event: 'exec.started', payload: { sessionKey: 's', runId: 'r' } }
    for (const [tenant, event] of [
      ['other', finished('s', 'r')],
      ['t', started],
      ['t', started],
    ]) {
      expect(await inbox.ingest(tenant, event)).toEqual({ kind: 'enqueued' })
    }
    const count = (kind) => events.filter((event) => event.kind === kind).length
    expect([count('enqueued'), count('heartbeat'), count('deduped')]).toEqual([5, 5, 2])
  })

  test('a full inbox refuses new events without marking them, and still knows duplicates', async () => {
    const world = cluster()
    const { send } = world.start({ maxPending: 2 })
    expect(await Promise.all(['a', 'b', 'c', 'c'].map((id) => send(id)))).toEqual([
      'enqueued',
      'enqueued',
      'quota_exceeded',
      'quota_exceeded',
    ])
    expect(await send('a')).toBe('duplicate')
    await world.start({ agent: recorder().agent }).reaches('idle')
    expect(await send('c')).toBe('enqueued')
  })

  test('events that arrive together share writes, and a known session takes one', async () => {
    const world = cluster()
    let writes = 0
    const swap = (changes) => {
      writes += changes.length
      return world.store.swap(changes)
    }
    const { send, show } = world.start({ swap })
    await Promise.all(Array.from({ length: 500 }, (_, index) => send(`r${index % 100}`)))
    expect((await show()).pending).toBe(100)
    expect(writes).toBeLessThanOrEqual(10)
    writes = 0
    expect([await send('new'), await send('new'), writes]).toEqual(['enqueued', 'duplicate', 2])
  })

  test('a payload that JSON cannot hold is refused', async () => {
    const { send } = cluster().start()
    expect(await send('r', 's', { big: 1n })).toBe('body_invalid')
    expect(await send('r', 's', { blob: 'x'.repeat(300_000) })).toBe('body_too_large')
    expect(await send('r')).toBe('enqueued')
  })
})

describe.each([
  ['a deduplicated event', finished('s', 'r')],
  ['an event that is queued every time', note],
])('%s', (_, event) => {
  test.each([
    ['is applied, loses its reply and is overwritten', () => Promise.reject(new Error('reply lost'))],
    ['is applied, overwritten and sent again', (store, changes) => store.swap(changes)],
  ])('is queued once when its write %s', async (_, ending) => {
    for (const known of [false, true]) {
      const world = cluster()
      let armed = false
      const other = world.start()
      const swap = async (changes) => {
        const results = await world.store.swap(changes)
        if (!armed) return results
        armed = false
        await other.send('between')
        return ending(world.store, changes)
      }
      const { inbox, send, show } = world.start({ swap })
      if (known) await send('earlier')
      armed = true
      expect(await inbox.ingest('t', event)).toEqual({ kind: 'enqueued' })
      expect((await show()).pending).toBe(known ? 3 : 2)
    }
  })

  test('is handled once when the enqueue fails and it is delivered again', async () => {
    const world = cluster()
    const late = []
    let down = true
    const swap = async (changes) => {
      if (!down) return world.store.swap(changes)
      late.push(...changes)
      throw new Error('down')
    }
    const { calls, agent } = recorder()
    const { inbox, reaches, show } = world.start({ swap, agent })
    expect((await inbox.ingest('t', event)).code).toBe('store_unavailable')
    down = false
    expect((await inbox.ingest('t', event)).kind).toBe('enqueued')
    await reaches('idle')
    await world.store.swap(late)
    expect(await show()).toMatchObject({ state: 'idle', turns: 1 })
    expect(calls.flat()).toHaveLength(1)
  })
})
