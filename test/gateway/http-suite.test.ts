import { describe } from 'vitest'
import { httpSuite } from '../http/shared-suite.js'
import { startGateway } from '../support/gateway.js'
import { SHARED_STORES } from '../support/stores.js'

for (const { name, missing, start } of SHARED_STORES) {
  describe.skipIf(missing)(`the proxy on ${name}`, () => {
    httpSuite(async (upstream, routes) => {
      const store = await start()
      const [a, b] = await Promise.all(
        [1, 2].map(() => startGateway({ upstream, store: store.url, config: { routes } })),
      )
      return { urls: [a.url, b.url], stop: () => Promise.all([a.stop(), b.stop()]).then(() => store.stop()) }
    })
  })
}
