import { once } from 'node:events'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { accepts, CLI, freePort, ROOT, scratchDir, startProcess, until } from '../../test/support/processes.js'

export const ROUNDS = Number(process.env.ROUNDS ?? 5)
export const SECONDS = Number(process.env.SECONDS_PER_RUN ?? 2)

export const median = (values: number[]) => percentile(values, 0.5)

export function percentile(values: number[], share: number) {
  return values.toSorted((a, b) => a - b)[Math.min(values.length - 1, Math.floor(values.length * share))]
}

type Sample = Record<string, number>

/** Runs each contender in turn, once to warm up and then `rounds` times, so that a slow minute hits all alike. */
export async function interleave(contenders: Record<string, () => Promise<Sample>>, rounds = ROUNDS, turns = 1) {
  const samples: Record<string, Record<string, number[]>> = {}
  for (let round = 0; round <= turns * Math.min(rounds, ROUNDS); round++) {
    for (const [name, run] of Object.entries(contenders)) {
      const sample = await run()
      samples[name] ??= {}
      if (round > 0)
        for (const [field, value] of Object.entries(sample))
          samples[name][field] = [...(samples[name][field] ?? []), value]
    }
  }
  return samples
}

export function figure(value: number) {
  return value.toLocaleString('en-US', { maximumSignificantDigits: 3 })
}

/** The median, and half the range as a share of it. */
export function spread(values: number[]) {
  const middle = median(values)
  return values.length === 1
    ? figure(middle)
    : `${figure(middle)} ±${Math.round((50 * (Math.max(...values) - Math.min(...values))) / middle)}%`
}

export function row(...cells: unknown[]) {
  console.log(`| ${cells.join(' | ')} |`)
}

export function table(title: string, ...columns: string[]) {
  console.log(`\n### ${title}\n`)
  row(...columns)
  console.log(`|${'---|'.repeat(columns.length)}`)
}

export function ratioTable(title: string) {
  table(title, 'Work', 'Onceward', 'Against', 'Theirs', 'Ratio', 'Target')
}

export function ratio(work: string, ours: number[], against: string, theirs: number[], target = '') {
  row(work, spread(ours), against, spread(theirs), `${figure(median(ours) / median(theirs))}x`, target)
}

/** The program under test has core 0 to itself. The benchmark, and all else that it starts, stays on core 1. */
export function startAlone(command: string, args: string[], options = {}) {
  return startProcess('taskset', ['-c', '0', command, ...args], options)
}

export async function startServer(command: string, args: (port: number) => string[]) {
  const port = await freePort()
  const running = startAlone(command, args(port))
  await until('a server to listen', async () => running.child.exitCode !== null || accepts(port))
  if (running.child.exitCode !== null) throw new Error((await running.exited).stderr)
  return { ...running, port, url: `http://127.0.0.1:${port}`, pid: running.child.pid }
}

export function startPeer(script: string, ...args: string[]) {
  return startServer(process.execPath, (port) => [join(ROOT, 'bench/peers', script), String(port), ...args])
}

/** `onceward serve`, with default settings unless `config` says otherwise. */
export async function startOnceward(upstream: string, store?: string, config = {}) {
  const dataDir = scratchDir()
  const file = join(dataDir, 'config.json')
  writeFileSync(file, JSON.stringify(config))
  const deployment = ['--config', file, '--data-dir', dataDir, ...(store ? ['--store', store] : [])]
  const profile = process.env.PROFILE_DIR ? ['--cpu-prof', '--cpu-prof-dir', process.env.PROFILE_DIR] : []
  const adminPort = await freePort()
  const serve = [...profile, CLI, 'serve', '--upstream', upstream, '--admin-listen', String(adminPort), ...deployment]
  const server = await startServer(process.execPath, (port) => [...serve, '--listen', String(port)])
  return { ...server, dataDir, deployment, adminUrl: `http://127.0.0.1:${adminPort}` }
}

/** A worker's result: the one line of JSON that it prints. */
export async function runWorker(script: string, ...args: unknown[]) {
  const { code, stdout, stderr } = await startAlone(process.execPath, [
    join(ROOT, 'bench/peers', script),
    ...args.map(String),
  ]).exited
  if (code !== 0) throw new Error(stderr)
  return JSON.parse(stdout)
}

/** A worker that stays, and does one timed job after another. See `obey` in peers/drive.mjs. */
export function startWorker(script: string, ...args: unknown[]) {
  const command = [join(ROOT, 'bench/peers', script), ...args.map(String)]
  const { child, exited, stop } = startAlone(process.execPath, command, { stdio: ['ignore', 'pipe', 'pipe', 'ipc'] })
  const failed = exited.then(({ stderr }) => Promise.reject(new Error(stderr)))
  const reply = async () => (await Promise.race([once(child, 'message'), failed]))[0]
  const ready = reply()
  return {
    stop,
    async time(job: string, atOnce: number, seconds: number): Promise<number> {
      await ready
      child.send({ job, atOnce, seconds })
      return reply()
    },
  }
}

/** Calls a second of each worker. They are warm, and take many short turns, because a shared machine's speed drifts. */
export async function race(workers: Record<string, ReturnType<typeof startWorker>>, job: string, atOnce: number) {
  for (const worker of Object.values(workers)) await worker.time(job, atOnce, SECONDS)
  const turn = (worker) => async () => {
    const rate = await worker.time(job, atOnce, SECONDS / 4)
    // Work that it has left for the background ends before the next one's turn.
    await sleep(80)
    return { rate }
  }
  const contenders = Object.entries(workers).map(([name, worker]) => [name, turn(worker)])
  const results = await interleave(Object.fromEntries(contenders), ROUNDS, 3)
  return (name: string) => results[name].rate
}

export function cpuMicros(pid: number) {
  const [user, system] = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ').slice(11, 13)
  return (Number(user) + Number(system)) * 10_000
}

/** `VmRSS` is the memory in use, and `VmHWM` the most that has been. */
export function memoryMb(pid: number, field = 'VmRSS') {
  return Number(new RegExp(`${field}:\\s*(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) / 1024
}
