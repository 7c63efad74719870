import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { describe, it } from 'vitest'
import { stdioSettings } from '../../src/cli/mcp/settings.js'
import { runCli, startProcess, until } from '../support/processes.js'
import { wrapper } from './support.js'

/** Logs each line that it gets. It answers with the text of the argument `reply`, if there is one. */
const SCRIPTED = `
require('readline').createInterface({ input: process.stdin }).on('line', (line) => {
  process.stderr.write('got ' + line + '\\n')
  let args
  try { args = JSON.parse(line).params.arguments } catch {}
  if (args?.reply) process.stdout.write(args.reply + '\\n')
  if (args?.exit) process.exit(args.exit)
})`

function start(script = SCRIPTED, where = wrapper({ gateway: { max_body: '64KiB' } }), env = {}) {
  const { command, args } = where.around(process.execPath, '-e', script)
  const running = startProcess(command, args, { stdio: 'pipe', env: { ...process.env, ...env } })
  const printed = { stdout: '', stderr: '' }
  for (const name of ['stdout', 'stderr']) running.child[name].on('data', (text: string) => (printed[name] += text))
  const lines = () => printed.stdout.split('\n').slice(0, -1)
  const send = (line: string) => running.child.stdin.write(`${line}\n`)
  return {
    ...running,
    ...where,
    send,
    received: (words: string) =>
      printed.stderr.split('\n').filter((line) => line.startsWith('got ') && line.includes(words)),
    /** Sends a line, and gives the next one that comes back. */
    async exchange(line: string) {
      const before = lines().length
      send(line)
      return until('a line', () => lines()[before])
    },
    end: () => running.child.stdin.end() && running.exited,
  }
}

const call = (id: string | number, args: string, name = 'pay') =>
  `{"jsonrpc":"2.0","id":${id},"method":"tools/call","params":{"name":"${name}","arguments":${args}}}`
const replying = (reply: string, more = '') => `{${more}"reply":${JSON.stringify(reply)}}`
const cancel = (id: string | number, reason: string) =>
  `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":${id},"reason":"${reason}"}}`
const PROTECTED = { mcp: { tools: { pay: { protect: true } } } }

describe.concurrent('onceward mcp', () => {
  it('passes other messages byte for byte, malformed ones too', async ({ expect }) => {
    const relay = start('process.stdin.pipe(process.stdout)')
    const lines = [
      '{ "jsonrpc" : "2.0", "id": 9007199254740993, "method":"ping", "params": {"n": 1.10, "s": "\\u00e9é"} }\r',
      '',
      'not JSON',
      '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":null}',
      '{"jsonrpc":"2.0","method":"notifications/cancelled","params":[]}',
      '{"jsonrpc":"2.0","id":{},"result":1}',
      `${'['.repeat(20_000)}${']'.repeat(20_000)}`,
    ]
    for (const line of lines) relay.send(line)
    relay.child.stdin.write('no line break')
    expect(await relay.end()).toEqual({ code: 0, stdout: `${lines.join('\n')}\nno line break`, stderr: '' })
  })

  it('rounds no number, and adopts a call whose result crossed its timeout', async ({ expect }) => {
    const relay = start(SCRIPTED, wrapper(PROTECTED))
    const result = (id: string, meta = '') =>
      `{"id":${id}, "result":{${meta}"n":12345678901234567890.10},"jsonrpc":"2.0"}`
    const status = (word: string) => `"_meta":{"onceward/status":"${word}"},`
    const args = (amount: string) => replying(result('9007199254740993'), `"amount":${amount},`)
    expect(await relay.exchange(call('9007199254740993', args('9007199254740993')))).toBe(
      result('9007199254740993', status('executed')),
    )
    relay.send(cancel('9007199254740993', 'McpError: MCP error -32001: Request timed out'))
    expect(await relay.exchange(call('9007199254740995', args('9007199254740993')))).toBe(
      result('9007199254740995', status('replayed')),
    )
    relay.send(cancel('9007199254740995', 'Request timed out'))
    expect(await relay.exchange(call('9007199254740993', args('9007199254740992')))).toContain('executed')
    await relay.end()
    expect(relay.received('tools/call')).toHaveLength(2)
  })

  it('lets a late result settle a cancelled call, and frees a key after a refusal', async ({ expect }) => {
    const relay = start(SCRIPTED, wrapper(PROTECTED))
    relay.send(call(1, '{}'))
    await until('the call', () => relay.received('"id":1,').length)
    expect(await relay.exchange(call(1, '{"other":1}'))).toContain('still open')
    relay.send(cancel(1, 'The user stopped it'))
    expect(await relay.exchange(call(2, '{}'))).toContain('outcome_unknown')
    relay.send(
      call(3, replying('{"jsonrpc":"2.0","id":1,"result":{"content":[]}}'), 'other').replace('tools/call', 'ping'),
    )
    let id = 10
    await until('the late result', async () => (await relay.exchange(call(id++, '{}'))).includes('replayed'))

    const refusal = '{"jsonrpc":"2.0","id":"k","error":{"code":-32602,"message":"Unknown tool"}}'
    for (const _ of [1, 2])
      expect(await relay.exchange(call('"k"', replying(refusal, '"idempotency_key":"a",')))).toBe(refusal)
    await relay.end()
    expect([relay.received('"id":"k"').length, relay.received('cancelled').length]).toEqual([2, 1])
  })

  it('refuses a message past the limit under its id, and goes on', async ({ expect }) => {
    const relay = start()
    const large = `{"method":"tools/call","params":{"name":"pay","arguments":{"id":0,"s":"${'x'.repeat(200_000)}"}},"id":5}`
    expect(JSON.parse(await relay.exchange(large))).toMatchObject({ id: 5, error: { code: -32600 } })
    expect(await relay.exchange(call(6, replying('{"jsonrpc":"2.0","id":6,"result":{}}')))).toContain('executed')
    await relay.end()
  })

  it("ends with the server's code, after telling of the call that it took with it", async ({ expect }) => {
    const where = wrapper(PROTECTED)
    const relay = start(SCRIPTED, where)
    const { result } = JSON.parse(await relay.exchange(call(1, '{"exit":7}')))
    expect([result.isError, (await relay.exited).code]).toEqual([true, 7])

    const next = start(SCRIPTED, where)
    const operation = result._meta['onceward/operation']
    expect(await next.exchange(call(1, '{"exit":7}'))).toContain(operation)
    const settling = call(2, JSON.stringify({ operation, outcome: 'not-run' }), 'onceward_resolve')
    const stranger = start(`${SCRIPTED};`, where)
    expect(await stranger.exchange(settling)).toContain('No call of yours')
    expect(await next.exchange(settling)).toContain('Recorded')
    await Promise.all([next.end(), stranger.end()])
    expect(next.received('tools/call')).toEqual([])

    const audit = readdirSync(where.dataDir).find((name) => name.includes('audit')) as string
    expect(readFileSync(join(where.dataDir, audit), 'utf8')).toMatch(new RegExp(`(?=.*"tool").*${operation}`))
    expect(
      (await where.cli('metrics', 'query', '--name', 'idempo_doubt_total', '--route', 'mcp:pay', '--json')).stdout,
    ).toMatch(/: 1\b/)
  })

  it('answers requests that are piped in, each time', async ({ expect }) => {
    const where = wrapper()
    for (const _ of [1, 2]) {
      const relay = start(SCRIPTED, where)
      relay.send(call(1, replying('{"jsonrpc":"2.0","id":1,"result":{}}')))
      expect((await relay.end()).stdout).toContain('executed')
    }
  })

  it('sends nothing to a client that has quit, and keeps the result for the next', async ({ expect }) => {
    const slow = SCRIPTED.replace(
      "process.stdout.write(args.reply + '\\n')",
      'setTimeout(console.log, 2000, args.reply)',
    )
    const [where, request] = [
      wrapper({ mcp: { tools: { pay: { protect: true } } } }),
      call(1, replying('{"jsonrpc":"2.0","id":1,"result":{}}')),
    ]
    const first = start(slow, where)
    first.send(request)
    await until('the call to arrive', () => first.received('pay').length > 0)
    await sleep(300)
    expect((await first.end()).stdout).toBe('')
    const second = start(slow, where)
    expect([await second.exchange(request), second.received('pay')]).toEqual([expect.stringContaining('replayed'), []])
    await second.end()
  })

  it('passes the environment and signals on', async ({ expect }) => {
    const script = `process.on('SIGINT', () => process.exit(3)); console.log(process.env.GREETING); setInterval(() => {}, 1000)`
    const [handled, killed] = [
      start(script, wrapper(), { GREETING: 'hello' }),
      start(script, wrapper(), { GREETING: 'hello' }),
    ]
    await until('the greetings', () => handled.output() && killed.output())
    expect(await handled.stop('SIGINT')).toEqual({ code: 3, stdout: 'hello\n', stderr: '' })
    await killed.stop('SIGTERM')
    expect(killed.child.signalCode).toBe('SIGTERM')
  })

  it('has the same defaults whether or not it loads the schema', async ({ expect }) => {
    const settings = async (env: object) => JSON.parse(JSON.stringify(await stdioSettings({ dataDir: '~/state' }, env)))
    const [{ config, ...quick }, { config: whole, ...checked }] = [
      await settings({}),
      await settings({ ONCEWARD_: '' }),
    ]
    expect(quick).toEqual(checked)
    expect(whole).toMatchObject(config)
  })

  it('says why it cannot start, on standard error', async ({ expect }) => {
    const [missing, misconfigured] = await Promise.all([
      runCli(wrapper().around('no-such-server').args.slice(1)),
      runCli(
        wrapper({ mcp: { tools: { pay: { dedup: '5m' } } } })
          .around('no-such-server')
          .args.slice(1),
      ),
    ])
    expect(missing).toEqual({ code: 127, stdout: '', stderr: expect.stringContaining('no such command') })
    expect(misconfigured).toEqual({ code: 2, stdout: '', stderr: expect.stringContaining('Did you mean dedupe?') })
  })
})
