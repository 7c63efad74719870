import { describe, test } from 'vitest'
import { openStore } from '../../src/store/open.js'
import { type ConformanceOptions, storeConformance } from '../../src/testing/index.js'

/** Registers the conformance suite. `url` is called inside each case, so a `beforeAll` can start the server. */
export function describeConformance(name: string, url: () => string, options: ConformanceOptions = {}) {
  const open = (namespace: string) => openStore(url(), { namespace, timeoutMs: 20_000, warn: () => {} })
  describe.concurrent(`${name} keeps the store contract`, () => {
    for (const { name, run } of storeConformance(open, options)) test(name, run)
  })
}
