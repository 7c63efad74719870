import { afterAll, beforeAll, expect, test } from 'vitest'
import { newKey, send } from '../support/client.js'
import { startGateway } from '../support/gateway.js'
import { freePort, runCli, scratchDir, until } from '../support/processes.js'
import { answerOnce, gate, startUpstream } from '../support/upstream.js'
import { scrape, sendCopies, sumOf } from '../telemetry/support.js'

let upstream
beforeAll(async () => {
  upstream = await startUpstream()
})
afterAll(() => upstream.stop())

async function startWorkers() {
  const gateway = await startGateway({ upstream: upstream.url, args: ['--workers', '2'] })
  await until('both workers', () => gateway.output().includes('2 workers are ready'))
  const lines = () => gateway.output().split('\n')
  const pids = () => lines().flatMap((line) => (line.includes('is listening') ? JSON.parse(line).pid : []))
  return { ...gateway, pids }
}

async function holdCall(gateway) {
  const held = gate()
  const path = upstream.path((response) => held.opened.then(() => answerOnce(response)))
  const answer = send(gateway.url, path, { key: newKey() })
  await upstream.reached(path)
  return { answer, finish: held.open }
}

test('workers share a port, their metrics add up, a dead one is replaced, and SIGTERM drains all', async () => {
  const gateway = await startWorkers()
  const path = upstream.path()
  await sendCopies([gateway], path, 20, 3)
  const counts = async () => {
    const text = await scrape(gateway)
    return ['idempo_claim_total', 'idempo_replay_total', 'gateway_workers'].map((name) => sumOf(text, name))
  }
  expect(await counts()).toEqual([20, 40, 2])

  await until('both to be named', () => gateway.pids().length === 2)
  process.kill(gateway.pids()[0], 'SIGKILL')
  expect((await counts()).slice(0, 2)).toEqual([20, 40])
  await until('a replacement', async () => gateway.pids().length === 3 && (await counts())[2] === 2)
  await sendCopies([gateway], path, 10, 2)
  expect(await counts()).toEqual([30, 50, 2])
  expect(upstream.effects(path)).toBe(30)

  const call = await holdCall(gateway)
  const stopped = gateway.stop()
  await until('the drain', () => gateway.output().includes('draining'))
  call.finish()
  expect((await call.answer).status).toBe(200)
  expect((await stopped).code).toBe(0)
  const { stdout } = await gateway.cli('metrics', 'query', '--name', 'idempo_billable_total', '--json')
  expect(JSON.parse(stdout).value).toBe(31)
})

test('workers whose primary is killed finish their operations, then end', async () => {
  const gateway = await startWorkers()
  const call = await holdCall(gateway)
  // The workers hold the output open, so this resolves when they have ended too.
  const ended = gateway.stop('SIGKILL')
  await until('the workers to notice', () => gateway.output().includes('primary process has gone'))
  call.finish()
  expect((await call.answer).status).toBe(200)
  await ended
})

test('start-up errors are printed once, and keep their exit codes', async () => {
  const serve = async (...args: string[]) =>
    runCli(['serve', '--workers', '2', '--data-dir', scratchDir(), '--admin-listen', `${await freePort()}`, ...args])
  const [memory, noUpstream, taken] = await Promise.all([
    serve('--upstream', upstream.url, '--store', 'memory:'),
    serve(),
    serve('--upstream', upstream.url, '--listen', new URL(upstream.url).host),
  ])
  expect([memory.code, noUpstream.code, taken.code]).toEqual([2, 2, 1])
  expect(memory.stderr).toContain('cannot share the memory: store')
  expect(noUpstream.stderr.match(/No upstream is set/g)).toHaveLength(1)
  expect(taken.stderr.match(/the port is in use/g)).toHaveLength(1)
})
