import { createReadStream, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { chromium } from 'playwright-core'
import { afterAll, beforeAll, beforeEach, describe, expect, it, onTestFinished } from 'vitest'
import { createFetch, fileStorage, NoAnswerError, OfflineQueue } from '../../src/client/node.js'
import { findBinary, ROOT, scratchDir, startProcess } from '../support/processes.js'
import { answerOnce } from '../support/upstream.js'
import { startLossyPath } from './link.js'

const FIXTURES = join(ROOT, 'test/fixtures/library/queue-v1')
let lossy: Awaited<ReturnType<typeof startLossyPath>>
beforeAll(async () => {
  lossy = await startLossyPath(({ method, url }, response) => {
    if (method !== 'GET') return false
    if (!url.startsWith('/dist/')) response.setHeader('content-type', 'text/html').end('<title>Queue</title>')
    else createReadStream(join(ROOT, url)).pipe(response.setHeader('content-type', 'text/javascript'))
    return true
  })
})
beforeEach(() => {
  lossy.control.fate = () => 'deliver'
})
afterAll(() => lossy.stop())

const queueIn = (folder: string, options = {}) =>
  new OfflineQueue({ storage: fileStorage(folder), fetch: createFetch({ baseDelayMs: 1 }), ...options })
const post = (body: string) => ({ method: 'POST', body })
const bodiesAt = (path: string) => lossy.upstream.callsTo(path).map(({ body }) => `${body}`)
const numbers = (count: number) => Array.from({ length: count }, (_, index) => `${index}`)
const program = (folder: string, source: string) => {
  const head = `import { fileStorage, OfflineQueue } from 'onceward/client'
    const queue = new OfflineQueue({ storage: fileStorage(${JSON.stringify(folder)}) })`
  return startProcess(process.execPath, ['--input-type=module', '-e', `${head}\n${source}`], { cwd: ROOT })
}

describe('in files', () => {
  it('survives a process that is killed between an effect and its answer', async () => {
    const [folder, path] = [scratchDir(), lossy.upstream.path()]
    lossy.control.fate = () => 'hold'
    const first = program(
      folder,
      `for (const body of ['0', '1', '2']) await queue.enqueue('${lossy.url + path}', { method: 'POST', body })
      await queue.flush()`,
    )
    await lossy.upstream.reached(path)
    await first.stop('SIGKILL')
    lossy.control.fate = () => 'deliver'
    const { answered } = await queueIn(folder).flush()
    expect(answered.map(({ response }) => response.headers.get('onceward-status'))).toEqual([
      'replayed',
      'executed',
      'executed',
    ])
    expect([bodiesAt(path), readdirSync(folder)]).toEqual([numbers(3), []])
  })

  it('keeps order, and reports each answer once, when processes flush together', async () => {
    const [folder, path] = [scratchDir(), lossy.upstream.path()]
    const queue = queueIn(folder)
    await Promise.all(numbers(40).map((body) => queue.enqueue(lossy.url + path, post(body))))
    const ends = await Promise.all(
      [1, 2, 3].map(() => program(folder, 'console.log((await queue.flush()).answered.length)').exited),
    )
    expect([bodiesAt(path), ends.reduce((sum, { stdout }) => sum + Number(stdout), 0)]).toEqual([numbers(40), 40])
  })

  it('stops at a request that may succeed later, and stores no credential', async () => {
    const [folder, { upstream, url, control }] = [scratchDir(), lossy]
    const path = upstream.path((response, { headers }) =>
      answerOnce(response, headers.authorization === 'new' ? 200 : 401),
    )
    let authorization = 'stale'
    const queue = queueIn(folder, { headers: () => ({ authorization }) })
    for (const name of [
      'authorization',
      'cookie',
      'private-token',
      'x-jwt',
      'ocp-apim-subscription-key',
      'x-auth-token-v2',
    ]) {
      await expect(queue.enqueue(url + path, { ...post(''), headers: { [name]: 'a' } })).rejects.toThrow(
        'headers option',
      )
    }
    const queued = [await queue.enqueue(url + path, post('0')), await queue.enqueue(url + path, post('1'))]
    expect((await queue.flush()).stoppedBy).toMatchObject({ status: 401 })
    authorization = 'new'
    control.fate = () => 'drop'
    expect((await queue.flush()).stoppedBy).toBeInstanceOf(NoAnswerError)
    expect([await queue.list(), statSync(join(folder, readdirSync(folder)[0])).mode & 0o77]).toEqual([queued, 0])
    control.fate = () => 'deliver'
    expect([(await queue.flush()).answered.length, bodiesAt(path)]).toEqual([2, ['0', '0', '1']])
  })

  it('sets a refused request aside, and makes one new operation of two calls to retryAsNew', async () => {
    const [folder, path] = [
      scratchDir(),
      lossy.upstream.path((response, { run }) => answerOnce(response, run === 1 ? 500 : 200)),
    ]
    const [queue, other] = [queueIn(folder), queueIn(folder)]
    const { id, key } = await queue.enqueue(lossy.url + path, post('0'))
    await queue.enqueue(lossy.url + path, post('1'))
    await queue.flush()
    expect((await queue.flush()).heldBack).toMatchObject([{ id, state: 'refused', refusedWith: 500 }])
    const [one, two] = await Promise.all([queue.retryAsNew(id), other.retryAsNew(id)])
    await queue.flush()
    expect([one.key === key, two.key, bodiesAt(path), await queue.list()]).toEqual([
      false,
      one.key,
      ['0', '1', '0'],
      [],
    ])
  })

  it('holds back a request that the server may have forgotten', async () => {
    const [queue, path] = [queueIn(scratchDir(), { maxAgeMs: 0 }), lossy.upstream.path()]
    const { id } = await queue.enqueue(lossy.url + path, post('0'))
    expect([(await queue.flush()).heldBack[0].state, bodiesAt(path)]).toEqual(['expired', []])
    expect([await queue.discard(id), await queue.discard(id), await queue.list()]).toEqual([true, false, []])
  })

  it('opens the fixture of version 1', async () => {
    expect(await queueIn(FIXTURES, { maxAgeMs: Number.POSITIVE_INFINITY }).list()).toMatchObject([
      {
        method: 'POST',
        url: 'https://shop.example/charges',
        state: 'waiting',
        key: expect.stringMatching(/^[\w-]{36}$/),
      },
    ])
  })

  it('names torn and newer files, keeps them, and sends the rest', async () => {
    const [folder, path] = [scratchDir(), lossy.upstream.path()]
    const whole = readFileSync(join(FIXTURES, readdirSync(FIXTURES)[0]), 'utf8')
    const broken = ['', whole.slice(0, 40), whole.slice(0, -1), whole.replace('"version":1', '"version":2')]
    for (const [index, text] of broken.entries()) writeFileSync(join(folder, `0${index}.request`), text)
    writeFileSync(join(folder, '04.request.1234.tmp'), whole.slice(0, 40))
    await queueIn(folder).enqueue(lossy.url + path, post('0'))
    const { heldBack } = await queueIn(folder).flush()
    const reasons = ['damaged', 'damaged', 'not whole', 'format version 2']
    expect(heldBack).toMatchObject(reasons.map((reason) => ({ error: { message: expect.stringContaining(reason) } })))
    expect([bodiesAt(path), readdirSync(folder).length]).toEqual([['0'], 5])
  })
})

const executablePath = findBinary('chromium')

it.skipIf(!executablePath)('survives a page reload in Chromium, and two tabs that flush together', async () => {
  const browser = await chromium.launch({ executablePath })
  onTestFinished(() => browser.close())
  const context = await browser.newContext()
  const tabs = [await context.newPage(), await context.newPage()]
  const inPage = (tab, source: string) =>
    tab.evaluate(`import('/dist/client/index.js').then(async ({ OfflineQueue, indexedDbStorage }) => {
      const queue = new OfflineQueue({ storage: indexedDbStorage() })
      ${source}
    })`)
  const path = lossy.upstream.path()
  for (const tab of tabs) await tab.goto(lossy.url)
  lossy.control.fate = () => 'hold'
  const keys = await inPage(
    tabs[0],
    `for (const body of ${JSON.stringify(numbers(10))}) await queue.enqueue('${path}', { method: 'POST', body })
    queue.flush()
    return (await queue.list()).map(({ key }) => key)`,
  )
  await lossy.upstream.reached(path)
  await tabs[0].reload()
  lossy.control.fate = () => 'deliver'
  const counts = await Promise.all(tabs.map((tab) => inPage(tab, 'return (await queue.flush()).answered.length')))
  expect([bodiesAt(path), counts[0] + counts[1], await inPage(tabs[1], 'return queue.list()')]).toEqual([
    numbers(10),
    10,
    [],
  ])
  expect(lossy.upstream.callsTo(path).map(({ headers }) => headers['idempotency-key'])).toEqual(keys)
})
