import { it } from 'vitest'
import { simulateInbox } from './inbox.js'
import { expectNoViolation } from './seeds.js'

it('gives each acknowledged event one turn, in order, under every seed', { timeout: 600_000 }, async () => {
  await expectNoViolation(simulateInbox, 600)
})
