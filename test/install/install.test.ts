import { execFileSync } from 'node:child_process'
import { existsSync, writeFileSync } from 'node:fs'
import { delimiter, dirname, join } from 'node:path'
import { afterAll, beforeAll, describe, expect, it } from 'vitest'
import { newKey, send } from '../support/client.js'
import { accepts, findBinary, freePort, ROOT, scratchDir, startProcess, TOOLS, until } from '../support/processes.js'
import { startUpstream } from '../support/upstream.js'
import { localPrebuild } from './native-module.js'

const PEERS = ['express', 'fastify', 'hono', '@aws-sdk/client-s3', '@connectrpc/connect', '@bufbuild/protobuf']
const PROGRAM = `import { createOnceward, OncewardError } from 'onceward'
import { createInbox } from 'onceward/inbox'
import * as client from 'onceward/client'
import { storeConformance } from 'onceward/testing'

const once = await createOnceward()
const call = { route: 'charge', key: crypto.randomUUID(), input: 1 }
let runs = 0
const charge = () => once.run(call, async () => ({ run: ++runs, at: new Date() }))
const [first, second]: { run: number; at: Date }[] = [await charge(), await charge()]
// @ts-expect-error: the value keeps the function's type
const wrong: string = first!.run
const refusal = await once.run({ ...call, input: 2 }, () => 0).catch((error: OncewardError) => error.code)
await once.close()
await (await createInbox()).close()
console.log(runs, second!.at.getTime() === first!.at.getTime(), refusal, typeof storeConformance, Object.keys(client).length > 0)
`

const node24 = existsSync(join(TOOLS, 'node24/bin/node')) ? join(TOOLS, 'node24/bin/node') : findBinary('node24')
let upstream: Awaited<ReturnType<typeof startUpstream>>
let tarball: string
beforeAll(async () => {
  upstream = await startUpstream()
  const folder = scratchDir()
  const packed = execFileSync('npm', ['pack', '--silent', '--pack-destination', folder], {
    cwd: ROOT,
    encoding: 'utf8',
  })
  tarball = join(folder, packed.trim().split('\n').at(-1))
})
afterAll(() => upstream.stop())

for (const [name, node] of [
  ['this Node', process.execPath],
  ['Node 24', node24],
]) {
  describe.skipIf(!node).concurrent(`in an empty folder, on ${name}`, () => {
    it.each(['npm pack', 'a git URL'])('installs from %s, and works with no optional peer', async (source) => {
      const cwd = scratchDir()
      // Under `npm run`, these would tie the new project to this one.
      const inherited = Object.entries(process.env).filter(
        ([key]) => !/^npm_(package|lifecycle|config_local_prefix)/.test(key),
      )
      const base = {
        ...Object.fromEntries(inherited),
        PATH: dirname(node) + delimiter + process.env.PATH,
        XDG_STATE_HOME: cwd,
      }
      const env = { ...base, ...localPrebuild(node, base) }
      const start = (command: string, ...args: string[]) => startProcess(command, args, { cwd, env })
      const run = async (command: string, ...args: string[]) => {
        const { code, stdout, stderr } = await start(command, ...args).exited
        expect(code, stdout + stderr).toBe(0)
        return stdout
      }
      const onceward = join(cwd, 'node_modules/.bin/onceward')

      writeFileSync(join(cwd, 'package.json'), '{ "private": true, "type": "module" }')
      await run(
        'npm',
        'install',
        '--prefer-offline',
        source === 'npm pack' ? tarball : `git+file://${ROOT}`,
        '@types/node@20',
      )
      expect(PEERS.filter((peer) => existsSync(join(cwd, 'node_modules', peer)))).toEqual([])
      expect((await run(onceward, 'demo')).match(/1 run, 1 answer/g)).toHaveLength(5)

      await run(onceward, 'init', '--upstream', upstream.url)
      const [port, adminPort] = [await freePort(), await freePort()]
      const serve = start(
        onceward,
        'serve',
        '--config',
        'onceward.yaml',
        '--listen',
        `${port}`,
        '--admin-listen',
        `${adminPort}`,
      )
      await until('the gateway', async () => (await accepts(port)) && accepts(adminPort))
      const [path, key] = [upstream.path(), newKey()]
      for (const _ of [1, 2]) await send(`http://127.0.0.1:${port}`, path, { key })
      expect(upstream.effects(path)).toBe(1)
      const get = (asset: string) =>
        send(`http://127.0.0.1:${adminPort}`, new URL(asset, 'http://console').pathname, { method: 'GET' })
      const assets = [...(await get('/')).text.matchAll(/(?:src|href)="((?!data:|#)[^"]+)"/g)].map(([, asset]) => asset)
      expect(new Set(await Promise.all(assets.map(async (asset) => (await get(asset)).status)))).toEqual(new Set([200]))
      expect((await serve.stop()).code).toBe(0)
      await run(onceward, 'report', '--out', 'week.pdf')

      writeFileSync(join(cwd, 'program.ts'), PROGRAM)
      await run(
        join(ROOT, 'node_modules/.bin/tsc'),
        '--strict',
        '--module',
        'nodenext',
        '--target',
        'es2023',
        '--types',
        'node',
        'program.ts',
      )
      expect(await run(node, 'program.js')).toBe('1 true body_mismatch function true\n')
    })
  })
}
