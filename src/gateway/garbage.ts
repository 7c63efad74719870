// V8's settings for the gateway's own process. The library and the middleware leave their host's alone.
import { getHeapSpaceStatistics, setFlagsFromString } from 'node:v8'

const MANY_STREAMS = 500
/** The young generation stops growing once it is past this. Node 24 would let it take 128 MB. */
const YOUNG_BYTES = 6 * 1024 * 1024
const CHECK_MS = 100

export function limitGarbage(): void {
  // On a large machine V8 lets the heap grow to four times its live data, which would not fit a small container.
  setFlagsFromString('--heap-growing-percent=10')
  // V8 would put some objects of each request straight into its old generation. That costs a new key 6% more processor time.
  setFlagsFromString('--no-allocation-site-pretenuring')
  // Its size cannot be limited once the process has started, but its growth can be stopped.
  keepFlag(() => (youngCapacity() > YOUNG_BYTES ? '--semi-space-growth-factor=1' : '--semi-space-growth-factor=2'))
}

/** This mode costs processor time, and saves 15 MB or more when 2,000 streams are live. */
export function saveMemoryWhileStreaming(streams: () => number): void {
  keepFlag(() => (streams() >= MANY_STREAMS ? '--optimize-for-size' : '--no-optimize-for-size'))
}

function youngCapacity(): number {
  const space = getHeapSpaceStatistics().find(({ space_name: name }) => name === 'new_space')
  return space ? space.space_used_size + space.space_available_size : 0
}

/** Sets the flag that `wanted` gives, and again whenever that changes. */
function keepFlag(wanted: () => string): void {
  let current = ''
  const check = (): void => {
    const flag = wanted()
    if (flag !== current) setFlagsFromString(flag)
    current = flag
  }
  check()
  setInterval(check, CHECK_MS).unref()
}
