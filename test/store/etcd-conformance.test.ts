import { afterAll, beforeAll, describe } from 'vitest'
import { describeConformance } from '../support/conformance.js'
import { etcdBinary, startEtcd } from '../support/etcd.js'

describe.skipIf(!etcdBinary)('etcd', () => {
  let server
  beforeAll(async () => {
    server = await startEtcd()
  })
  afterAll(() => server?.stop())

  describeConformance('one member', () => server.url)
})
