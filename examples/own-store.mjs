// The conformance suite, run on a store of your own: `node own-store.mjs ./my-store.js`.
// That module exports `open(namespace)`, which resolves to a Store.
import { resolve } from 'node:path'
import { describe, it } from 'node:test'
import { pathToFileURL } from 'node:url'
import { storeConformance } from 'onceward/testing'

if (!process.argv[2]) throw new Error('Name a module that exports open(namespace).')
const { open } = await import(pathToFileURL(resolve(process.argv[2])))

describe('the store keeps the contract', { concurrency: true }, () => {
  for (const { name, run } of storeConformance(open)) it(name, run)
})
