import cluster from 'node:cluster'
import { type AdminOptions, startAdmin } from '../console/admin.js'
import type { Reading } from '../telemetry/monitor.js'

/** Holds the primary's process id. A process manager's own cluster does not make Onceward a worker. */
export const PRIMARY_VARIABLE = 'ONCEWARD_PRIMARY_PID'

export const IS_WORKER: boolean = cluster.isWorker && process.env[PRIMARY_VARIABLE] === String(process.ppid)

/** The primary asks for a reading by number. A worker's last reading has none. */
export interface ReadingMessage {
  readonly asked?: number
  readonly reading?: Reading
}

/** Hands this process's counts to the instance's admin listener: its own, or the primary's. Gives what ends that. */
export async function joinAdmin(options: AdminOptions): Promise<() => Promise<void>> {
  if (!IS_WORKER) return startAdmin(options)
  const answer = async (question: ReadingMessage): Promise<void> => {
    const reading = await options.source()
    // The callback takes the error when the primary has gone.
    await new Promise((sent) => process.send?.({ ...question, reading }, sent))
  }
  process.on('message', answer)
  return (): Promise<void> => {
    process.off('message', answer)
    return answer({})
  }
}

/** Resolves when the primary has died. The worker then drains, where Node would end it mid-operation. */
export function orphaned(): Promise<string> {
  return new Promise((resolve) => {
    process.prependOnceListener('disconnect', () => {
      if (cluster.worker) cluster.worker.exitedAfterDisconnect = true
      resolve('The primary process has gone')
    })
  })
}

/** The channel to the primary would keep a finished worker alive. */
export function leavePrimary(): void {
  if (process.connected) process.disconnect()
}
