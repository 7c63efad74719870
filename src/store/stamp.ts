import { randomBytes } from 'node:crypto'

// The counter always prints as four base-36 digits, after twelve random characters.
const FIRST = 36 ** 3
const LAST = 36 ** 4 - 1

let prefix = ''
let counter = LAST

/** A name for one write that no other write, in any process, has. */
export function newStamp(): string {
  if (counter === LAST) {
    prefix = randomBytes(9).toString('base64url')
    counter = FIRST
  }
  return prefix + (counter++).toString(36)
}
