import { readFileSync } from 'node:fs'
import fc from 'fast-check'
import pg from 'pg'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { ConfigError, FormatError } from '../../src/errors.js'
import type { PostgresStore } from '../../src/store/postgres/store.js'
import {
  after,
  apply,
  applyAll,
  change,
  expiryOf,
  parts,
  read,
  swap,
  swapAll,
  sweepAll,
} from '../../src/testing/case.js'
import {
  findPgbouncer,
  POSTGRES_PASSWORD,
  postgresBinary,
  sql,
  startPgbouncer,
  startPostgres,
} from '../support/postgres.js'
import { freePort, until } from '../support/processes.js'
import { expectFixtureRecords, expectSameAsMemory, failureOf, findingOf, open } from './postgres-etcd-shared.js'

test.each([
  ['postgres://u:hunter2@127.0.0.1:1/db?audti=off', /unknown setting "audti"/],
  ['postgres://u:hunter2@127.0.0.1:1/db?audit=soon', /"audit" must be a duration/],
  ['postgres://u:hunter2/x@127.0.0.1:1/db', /percent-encoded/],
  ['postgres://u:1/hunter2@127.0.0.1:1/db', /percent-encoded/],
  ['postgres://u:1?hunter2@127.0.0.1:1/db', /percent-encoded/],
  ['postgres://u:hunter2@127.0.0.1:1,127.0.0.1:2/db', /one host/],
])('%s is refused without showing the password', async (url, message) => {
  const error = await failureOf(url)
  expect(error).toBeInstanceOf(ConfigError)
  expect(error.message).toMatch(message)
  expect(error.message).not.toContain('hunter2')
})

describe.skipIf(!postgresBinary)('Postgres', () => {
  let server
  // Left to itself, this server would acknowledge commits ten seconds before it writes them.
  beforeAll(async () => {
    server = await startPostgres({ synchronous_commit: 'off', wal_writer_delay: '10s', deadlock_timeout: '100ms' })
  })
  afterAll(() => server?.stop())
  const count = async (url, table) => Number((await sql(url, `select count(*) from onceward.${table}`))[0].count)

  describe('opening', () => {
    test('names a wrong password, a missing database and a closed port', async () => {
      const wrong = await failureOf(server.url.replace(POSTGRES_PASSWORD, 'hunter2'))
      expect(wrong.message).toMatch(/password authentication failed.*Check the user and password/)
      const missing = await failureOf(server.url.replace(/postgres$/, 'nowhere'))
      expect(missing.message).toMatch(/"nowhere" does not exist. Create the database/)
      const closed = await failureOf(server.url.replace(server.port, await freePort()))
      expect(closed.message).toMatch(/^cannot open postgres:\/\/127.0.0.1:\d+\/postgres: .*ECONNREFUSED/)
      expect([wrong, missing, closed].join()).not.toMatch(new RegExp(`hunter2|${POSTGRES_PASSWORD}`))
    })

    test('refuses a read-only server', async () => {
      const error = await failureOf(`${server.url}?options=-c%20default_transaction_read_only%3Don`)
      expect(error.message).toMatch(/read-only.*use the primary/)
    })

    test.for(['directly', 'through PgBouncer'])('twelve instances at once migrate once, %s', async (how, { skip }) => {
      let url = await server.createDatabase()
      if (how !== 'directly') {
        if (!findPgbouncer()) skip()
        const pooler = await startPgbouncer(url)
        onTestFinished(async () => void (await pooler.stop()))
        url = pooler.url
      }
      const stores = await Promise.all(Array.from({ length: 12 }, () => open(url)))
      const results = await Promise.all(stores.map((store) => swap(store, change('a'))))
      expect(results.filter(({ kind }) => kind === 'applied')).toHaveLength(1)
      expect(await sql(url, 'table onceward.format')).toEqual([{ version: 2 }])
      // Nothing of ours stays on the server connections that others get next.
      const left = `select current_setting('synchronous_commit') as commit, current_setting('lock_timeout') as wait,
        (select count(*)::integer from pg_locks where locktype = 'advisory') as locks,
        current_setting('enable_seqscan') as scans, (select count(*)::integer from pg_prepared_statements) as prepared`
      expect(await sql(url, left)).toEqual([{ commit: 'off', wait: '0', locks: 0, scans: 'on', prepared: 0 }])
    })

    test('needs only a schema of its own, and says so', async () => {
      const url = await server.createDatabase()
      await sql(url, `create role modest login password '${POSTGRES_PASSWORD}'`)
      const modest = url.replace('//onceward:', '//modest:')
      expect((await failureOf(modest)).message).toMatch(/permission denied.*CREATE SCHEMA onceward/)
      await sql(url, 'create schema onceward authorization modest')
      const store = await open(modest)
      await apply(store, change('a', { label: 'claimed' }))
      expect((await store.diagnose?.())?.map(({ level }) => level)).toEqual(['ok', 'ok', 'ok', 'ok'])
    })

    test('reads format 1, and refuses a newer one by name', async () => {
      const url = await server.createDatabase()
      await sql(url, readFileSync(new URL('../fixtures/postgres/format-1.sql', import.meta.url), 'utf8'))
      const upgraded = await open(url)
      await expectFixtureRecords(upgraded)
      await apply(upgraded, after(await apply(upgraded, change('new', { put: parts({ x: '1' }) }))))
      expect(await sql(url, 'table onceward.format')).toEqual([{ version: 2 }])
      await sql(url, 'update onceward.format set version = 99')
      const error = await failureOf(url)
      expect(error).toBeInstanceOf(FormatError)
      expect(error.message).toMatch(/Postgres schema "onceward" has format version 99/)
    })
  })

  describe('the audit table', () => {
    test('has one row for each labelled change that applied, and no value', async () => {
      const url = await server.createDatabase()
      const store = await open(url, { namespace: 'shop' })
      const claim = change('a', { label: 'claimed', put: parts({ x: '1' }) })
      const renewal = after(claim)
      const blocked = after(renewal, { label: 'blocked', put: parts({ x: '2' }, true) })
      const done = after(renewal, { label: 'completed' })
      const gone = after(done, { label: 'forgotten', value: undefined })
      await swapAll(store, [claim, claim, change('a', { label: 'lost' }), renewal, blocked, done, gone])
      const rows = await sql(url, 'select * from onceward.audit order by at')
      const time = expect.any(Date)
      expect(rows).toEqual(
        [claim, done, gone].map(({ label, stamp }) => ({
          at: time,
          keep_until: time,
          namespace: 'shop',
          id: 'a',
          label,
          stamp,
        })),
      )
      expect((rows[0].keep_until - rows[0].at) / 86_400_000).toBeCloseTo(30)
    })

    test('refuses every change, and doctor notices when it no longer does', async () => {
      const url = await server.createDatabase()
      const store = await open(url)
      await apply(store, change('a', { label: 'claimed' }))
      for (const statement of [
        'update onceward.audit set keep_until = now()',
        'delete from onceward.audit',
        'truncate onceward.audit',
      ]) {
        await expect(sql(url, statement)).rejects.toThrow(/append-only/)
      }
      await sql(url, 'alter table onceward.audit disable trigger user')
      const finding = await findingOf(store, 'audit')
      expect(finding?.level).toBe('fail')
      await sql(url, finding?.fix?.match(/ALTER.*?;/)?.[0] as string)
      expect((await findingOf(store, 'audit'))?.level).toBe('ok')
    })

    test('is out of reach of a role with the documented rights, which are enough to work', async () => {
      const url = await server.createDatabase()
      await open(url)
      const grants = readFileSync(new URL('../../docs/stores.md', import.meta.url), 'utf8').match(/^GRANT.*/gm)
      await sql(url, `create role gateway login password '${POSTGRES_PASSWORD}'; ${grants?.join('')}`)
      const limited = url.replace('//onceward:', '//gateway:')
      const store = await open(limited)
      const first = await apply(store, change('a', { label: 'claimed', put: parts({ x: '1' }) }))
      await apply(store, after(first, { label: 'completed', clear: true }))
      await sweepAll(store)
      expect([await count(url, 'audit'), await count(url, 'parts')]).toEqual([2, 0])
      await expect(sql(limited, 'alter table onceward.audit disable trigger user')).rejects.toThrow(/must be owner/)
    })

    test('keeps each row for as long as its writer asked, whoever sweeps', async () => {
      const url = await server.createDatabase()
      for (const audit of ['off', 'forever', '400d', '1ms']) {
        await apply(await open(`${url}?audit=${audit}`), change(audit, { label: 'claimed' }))
      }
      const sweeper = await open(`${url}?audit=1ms`)
      await sweepAll(sweeper)
      expect(await sql(url, 'select id from onceward.audit order by id')).toEqual([{ id: '400d' }, { id: 'forever' }])
    })
  })

  test('any run of batches ends as it does in the memory store', async () => {
    await expectSameAsMemory(await open(server.url))
  })

  test.each(['read committed', 'serializable'])(
    'crossing batches neither deadlock nor lose a write, under %s',
    async (level) => {
      const url = await server.createDatabase()
      await sql(url, `alter database ${new URL(url).pathname.slice(1)} set default_transaction_isolation = '${level}'`)
      const ids = Array.from({ length: 24 }, (_, index) => `r${index}`)
      const stores = await Promise.all([0, 1, 2, 3].map(() => open(url)))
      const replaced: string[] = []
      let applied = 0
      await Promise.all(
        stores.map(async (store, instance) => {
          for (let round = 0; round < 25; round++) {
            const order = fc.sample(fc.shuffledSubarray(ids, { minLength: 12 }), {
              seed: instance * 100 + round,
              numRuns: 1,
            })[0]
            const heads = await store.read(order.map((id) => ({ id })))
            const changes = order.map((id, at) => {
              const expected = heads[at]?.stamp
              const fate = [{ value: undefined }, { ttlMs: 1 }, { put: parts({ x: '1' }) }, {}][(at + round) % 4]
              return change(id, { expect: expected, label: 'changed', ...(expected && fate) })
            })
            const [results] = await Promise.all([swapAll(store, changes), store.sweep()])
            const won = changes.filter((_, at) => results[at].kind === 'applied')
            applied += won.length
            replaced.push(...won.flatMap((one) => one.expect ?? []))
          }
        }),
      )
      expect(replaced.length).toBeGreaterThan(ids.length)
      expect(new Set(replaced).size).toBe(replaced.length)
      expect(await count(url, 'audit')).toBe(applied)
      expect(server.output()).not.toContain('deadlock detected')
    },
  )

  test('the sweep frees heads and parts a slice at a time', async () => {
    const url = await server.createDatabase()
    const store = await open(url)
    let last = await apply(store, change('big'))
    for (let step = 0; step < 45; step++) {
      const put = Array.from({ length: 100 }, (_, at) => ({ name: `${step}.${at}`, value: Buffer.alloc(1) }))
      last = await apply(store, after(last, { put }))
    }
    await applyAll(store, [change('live', { put: parts({ x: '1' }) }), after(last, { ttlMs: 1 })])
    await expiryOf(store, 'big')
    expect(await store.sweep()).toBe(true)
    expect(await count(url, 'parts')).toBeGreaterThan(1)
    await sweepAll(store)
    expect(await Promise.all(['heads', 'parts', 'discarded'].map((table) => count(url, table)))).toEqual([1, 1, 0])
  })

  test('a batch with more records than the server has locks for is written whole', async () => {
    const small = await startPostgres({ max_connections: '10', max_locks_per_transaction: '10' })
    onTestFinished(async () => void (await small.stop()))
    const changes = Array.from({ length: 8000 }, (_, index) => change(`r${index}`))
    expect((await swapAll(await open(small.url), changes)).every(({ kind }) => kind === 'applied')).toBe(true)
    expect([await count(small.url, 'heads'), small.output().includes('out of shared memory')]).toEqual([8000, true])
  })

  test('a write that is stuck behind a lock gives up, on the server too', async () => {
    const url = await server.createDatabase()
    const first = await apply(await open(url), change('a'))
    const store = await until('a store with a short timeout', () => open(url, { timeoutMs: 500 }))
    const holder = new pg.Client(url)
    await holder.connect()
    onTestFinished(() => holder.end())
    await holder.query('begin; select from onceward.heads for update')
    await expect(store.swap([after(first)])).rejects.toThrow(/timeout|did not answer/)
    await until('no waiter', async () => (await sql(url, 'select from pg_locks where not granted')).length === 0)
  })

  test('a statement that was prepared while the tables were empty never reads a whole one', async () => {
    const url = await server.createDatabase()
    const store = await open(url)
    await sql(url, 'vacuum analyze')
    for (let index = 0; index < 20; index++) await apply(store, after(await apply(store, change(`a${index}`))))
    const { database } = (store as PostgresStore).access
    const prepared = await database.query<{ name: string }>('select name from pg_prepared_statements order by name')
    expect(prepared.map(({ name }) => name)).toEqual(['create', 'replace'])
    await database.query('select pg_stat_force_next_flush()')
    const scans = `select seq_tup_read::integer, idx_scan > 0 as indexed from pg_stat_user_tables where relname = 'heads'`
    expect(await database.query(scans)).toEqual([{ seq_tup_read: 0, indexed: true }])
  })

  test('doctor finds unsafe settings', async () => {
    const store = await open(server.url)
    const configure = async (statement) => {
      await sql(server.url, statement)
      await sql(server.url, 'select pg_reload_conf()')
    }
    for (const [setting, check] of [
      ['fsync', 'persistence'],
      ['autovacuum', 'space'],
    ]) {
      await configure(`alter system set ${setting} = off`)
      await until(check, async () => (await findingOf(store, check))?.fix?.includes(`${setting} = on`))
      await configure('alter system reset all')
      await until(check, async () => (await findingOf(store, check))?.level === 'ok')
    }
  })

  test('acknowledged writes outlive a crash, and the store reconnects', async () => {
    const store = await open(server.url)
    const written = await apply(store, change('durable'))
    await server.stop('SIGQUIT')
    await until('a warning', () => store.warnings.some((warning) => warning.includes('lost a connection')))
    await expect(read(store, 'durable')).rejects.toThrow(/ECONNREFUSED/)
    await server.start()
    expect((await read(store, 'durable'))?.stamp).toBe(written.stamp)
  })
})
