import { afterAll, beforeAll, describe } from 'vitest'
import { describeConformance } from '../support/conformance.js'
import { findPgbouncer, postgresBinary, startPgbouncer, startPostgres } from '../support/postgres.js'

describe.skipIf(!postgresBinary)('Postgres', () => {
  let server
  beforeAll(async () => {
    server = await startPostgres({ max_connections: '200' })
  })
  afterAll(() => server?.stop())

  describeConformance('a direct connection', () => server.url)

  describe.skipIf(!findPgbouncer())('behind PgBouncer', () => {
    let pooler
    beforeAll(async () => {
      pooler = await startPgbouncer(await server.createDatabase())
    })
    afterAll(() => pooler?.stop())

    describeConformance('a transaction pool', () => pooler.url)
  })
})
