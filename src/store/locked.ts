/** How often a key is tried again while an app's open transaction holds it. */
export const LOCKED_POLL_MS = 50

/** In a change's place in `Store.swap`: nothing was written, because an app's open transaction holds the record. */
export class RecordLocked extends Error {
  override readonly name: string = 'RecordLocked'
  override readonly message: string = 'an open transaction holds the record'
}
