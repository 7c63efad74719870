// What a tool call gains in delay, one call at a time, with the official SDK's client and server and default settings.
import { join } from 'node:path'
import { Client } from '@modelcontextprotocol/sdk/client/index.js'
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js'
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js'
import { CLI, ROOT, scratchDir } from '../../test/support/processes.js'
import {
  figure,
  interleave,
  median,
  percentile,
  row,
  SECONDS,
  spread,
  startOnceward,
  startPeer,
  startServer,
  table,
} from '../harness/measure.js'

const CALLS = Math.ceil(150 * SECONDS)
export const SERVER = [process.execPath, join(ROOT, 'bench/peers/mcp-server.mjs')]
const MCP_PROXY = join(ROOT, 'bench/node_modules/.bin/mcp-proxy')
/** It answers `initialize` at once, so that the time to start is Onceward's own. */
const INSTANT_SERVER = [
  'sh',
  '-c',
  `read line; echo '{"jsonrpc":"2.0","id":0,"result":{"protocolVersion":"2025-11-25","capabilities":{},"serverInfo":{"name":"sh","version":"1"}}}'; cat >/dev/null`,
]

export const wrapped = (command: string[]) => [
  process.execPath,
  CLI,
  'mcp',
  '--data-dir',
  scratchDir(),
  '--',
  ...command,
]
export const stdio = ([command, ...args]: string[]) => new StdioClientTransport({ command, args })
const http = ({ url }: { url: string }) => new StreamableHTTPClientTransport(new URL(`${url}/mcp`))

export async function connect(transport) {
  const client = new Client({ name: 'bench', version: '1' })
  await client.connect(transport)
  return client
}

let serial = 0

function calling(client: Client, name: string) {
  return async () => {
    const times: number[] = []
    for (let call = 0; call < CALLS; call++) {
      const start = performance.now()
      await client.callTool({ name, arguments: { to: 'ada@example.com', serial: serial++ } })
      times.push(performance.now() - start)
    }
    return { p50: median(times), p99: percentile(times, 0.99) }
  }
}

function starting(command: string[]) {
  return async () => {
    const start = performance.now()
    const client = await connect(stdio(command))
    const ms = performance.now() - start
    await client.close()
    return { ms }
  }
}

export default async function mcp() {
  const server = await startPeer('mcp-server.mjs')
  const gateway = await startOnceward(server.url, undefined, { gateway: { preset: 'mcp' } })
  const proxy = await startServer(process.execPath, (port) => [
    MCP_PROXY,
    '--host',
    '127.0.0.1',
    '--port',
    String(port),
    '--',
    ...SERVER,
  ])
  const clients = await Promise.all(
    [stdio(SERVER), stdio(wrapped(SERVER)), http(server), http(gateway), http(proxy)].map(connect),
  )
  await Promise.all(clients.map((client) => client.listTools()))
  const [stdioDirect, stdioThrough, httpDirect, httpThrough, throughProxy] = clients

  const calls = await interleave({
    'stdio, direct': calling(stdioDirect, 'write'),
    'stdio, passed through': calling(stdioThrough, 'read'),
    'stdio, protected': calling(stdioThrough, 'write'),
    'HTTP, direct': calling(httpDirect, 'write'),
    'HTTP, passed through': calling(httpThrough, 'read'),
    'HTTP, protected': calling(httpThrough, 'write'),
    'HTTP, `mcp-proxy` before the stdio server': calling(throughProxy, 'write'),
  })
  table('An MCP tool call, on SQLite', 'Way', 'p50 (ms)', 'p99 (ms)', 'Added to p50 (ms)', 'Target')
  for (const [name, { p50, p99 }] of Object.entries(calls)) {
    const direct = calls[`${name.includes('mcp-proxy') ? 'stdio' : name.split(',')[0]}, direct`]
    const target = name.endsWith('protected') ? 'under 2' : name.endsWith('through') ? 'under 0.3' : ''
    row(name, spread(p50), spread(p99), name.endsWith('direct') ? '' : figure(median(p50) - median(direct.p50)), target)
  }
  await Promise.all(clients.map((client) => client.close()))
  await Promise.all([proxy, gateway, server].map((each) => each.stop()))

  const starts = await interleave({
    'A server that is ready at once, through Onceward': starting(wrapped(INSTANT_SERVER)),
    "The SDK's server, direct": starting(SERVER),
    "The SDK's server, through Onceward": starting(wrapped(SERVER)),
  })
  table('From the start of a stdio server to its answer to `initialize`', 'Way', 'ms')
  for (const [name, { ms }] of Object.entries(starts)) row(name, spread(ms))
}
