// `npm run bench` runs the usual suites, and `npm run bench -- NAME...` the ones named. Linux, with two cores or more.
import { cpus, totalmem } from 'node:os'
import { ROUNDS, SECONDS } from './harness/measure.js'

const USUAL = [
  'proxy',
  'stores',
  'library',
  'transactions',
  'middleware',
  'mcp',
  'tools',
  'inbox',
  'relay',
  'doubts',
  'sizes',
  'storage',
  'latency',
]
const LONG = ['bounds', 'shapes', 'crowds', 'full-store', 'soak']

const names = process.argv.length > 2 ? process.argv.slice(2) : USUAL
const unknown = names.find((name) => ![...USUAL, ...LONG].includes(name))
if (unknown) throw new Error(`There is no suite ${unknown}. There are: ${[...USUAL, ...LONG].join(', ')}`)

console.log(
  `${cpus()[0].model}, ${cpus().length} cores, ${Math.round(totalmem() / 2 ** 30)} GiB, Node ${process.version}.`,
)
console.log(`Medians of up to ${ROUNDS} interleaved runs of up to ${SECONDS} s; ± is half their range.`)
for (const name of names) {
  try {
    await (await import(`./suites/${name}.js`)).default()
  } catch (error) {
    console.error(`The suite ${name} failed.`, error)
    process.exitCode = 1
  }
}
process.exit()
