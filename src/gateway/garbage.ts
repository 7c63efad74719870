// V8's settings for the gateway's own process. The library and the middleware leave their host's alone.
import { setFlagsFromString } from 'node:v8'

const MANY_STREAMS = 500
const CHECK_MS = 250

export function limitGarbage(): void {
  // On a large machine V8 lets the heap grow to four times its live data, which would not fit a small container.
  setFlagsFromString('--heap-growing-percent=10')
  // V8 would put some objects of each request straight into its old generation. That costs a new key 6% more processor time.
  setFlagsFromString('--no-allocation-site-pretenuring')
}

/** This mode costs processor time, and saves about 15 MB of the 125 that 2,000 live streams add. */
export function saveMemoryWhileStreaming(streams: () => number): void {
  let saving = false
  const check = (): void => {
    const many = streams() >= MANY_STREAMS
    if (many !== saving) setFlagsFromString(many ? '--optimize-for-size' : '--no-optimize-for-size')
    saving = many
  }
  setInterval(check, CHECK_MS).unref()
}
