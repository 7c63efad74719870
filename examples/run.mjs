// One function, called three times under one key.
import { randomUUID } from 'node:crypto'
import { createOnceward } from 'onceward'

const once = await createOnceward()
let charges = 0
const pay = async ({ cents }) => ({ number: ++charges, cents, at: new Date() })

const call = { route: 'charge', key: randomUUID(), input: { cents: 1999n } }
const receipts = await Promise.all([1, 2, 3].map(() => once.run(call, () => pay(call.input))))
console.log(`${receipts.length} calls, ${charges} charge:`, receipts[2])

await once.run({ ...call, input: { cents: 5n } }, () => pay({ cents: 5n })).catch(({ code }) => console.log(code))
await once.close()
