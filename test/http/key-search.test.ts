import fc from 'fast-check'
import { expect, it } from 'vitest'
import { JsonFieldSearch } from '../../src/http/json/search.js'

const name = fc.constantFrom('a', 'b', '0', 'é"\\', '{:,]')
const { value } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 4 },
    fc.string(),
    fc.integer(),
    name,
    fc.array(tie('value'), { maxLength: 3 }),
    fc.dictionary(name, tie('value')),
  ),
}))

it('finds what JSON.parse finds, however the text is cut', () => {
  const cases = [
    fc.dictionary(name, value),
    fc.array(name, { minLength: 1, maxLength: 3 }),
    fc.integer({ min: 1, max: 9 }),
  ] as const
  const property = fc.property(...cases, (document, path, size) => {
    const bytes = Buffer.from(JSON.stringify(document, undefined, size % 3))
    const search = new JsonFieldSearch(path)
    const found = []
    for (let at = 0; at < bytes.length; at += size) found.push(...search.push(bytes.subarray(at, at + size)))
    const expected = path.reduce((inner, step) => (typeof inner === 'object' ? inner[step] : undefined), document)
    expect(found).toEqual(expected === undefined || typeof expected === 'object' ? [] : [JSON.stringify(expected)])
  })
  fc.assert(property, { seed: 13, numRuns: 1000 })
})
