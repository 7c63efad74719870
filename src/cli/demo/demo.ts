import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { request } from 'undici'
import { counted, print, printTable } from '../output.js'
import { SampleAgent } from './agent.js'
import { DemoGateway, MAIN } from './gateway.js'
import { TOOL_SERVER, ToolClient } from './tool-client.js'

const CHAT_PATH = '/v1/chat/completions'
const TURN_TIMEOUT_MS = 30_000

/** Where a scenario sends its duplicates: straight to the agent, or through the gateway. */
interface Way {
  chat(key: string, stream?: boolean): Promise<string>
  event(sessionKey: string): Promise<string>
  restart(): Promise<void>
  /** Starts the sample MCP server. */
  tools(): ToolClient
}

type Scenario = (way: Way, key: string) => Promise<string[]>

const SCENARIOS: Readonly<Record<string, Scenario>> = {
  'One MCP tool call, again after a timeout': retryToolCall,
  'One request, sent 3 times': async (way, key) => [await way.chat(key), await way.chat(key), await way.chat(key)],
  'One request, 20 copies at once': (way, key) => Promise.all(Array.from({ length: 20 }, () => way.chat(key))),
  'One stream, joined halfway': (way, key) =>
    Promise.all([way.chat(key, true), sleep(75).then(() => way.chat(key, true))]),
  'One request, again after kill -9': async (way, key) => [
    await way.chat(key),
    await way.restart().then(() => way.chat(key)),
  ],
  'One exec.finished event, 3 times': async (way, key) => [
    await way.event(key),
    await way.event(key),
    await way.event(key),
  ],
}

async function retryToolCall(way: Way): Promise<string[]> {
  const client = way.tools()
  try {
    await client.call('book_flight', { timesOut: true })
    return [await client.call('book_flight')]
  } finally {
    await client.close()
  }
}

async function call(url: string, headers: Record<string, string>, body?: object): Promise<string> {
  const sent = body ? { method: 'POST', body: JSON.stringify(body) } : {}
  const response = await request(url, {
    ...sent,
    headers: { ...headers, 'content-type': 'application/json' },
    reset: true,
  })
  const text = await response.body.text()
  if (response.statusCode >= 300) throw new Error(`${url} answered ${response.statusCode}: ${text}`)
  return text
}

function chat(base: string, key: string, stream: boolean = false): Promise<string> {
  const messages = [{ role: 'user', content: 'Book the flight.' }]
  return call(base + CHAT_PATH, { 'idempotency-key': key }, { model: 'sample', stream, messages })
}

/** Resolves to the session's replies, once it has any. */
async function deliverEvent({ url, token }: DemoGateway, sessionKey: string): Promise<string> {
  const headers = { authorization: `Bearer ${token}` }
  const payload = { sessionKey, runId: 'run-1', command: 'npm test', exitCode: 0, output: 'All tests passed.' }
  await call(`${url}/_onceward/events`, headers, { event: 'exec.finished', payload })
  for (const deadline = Date.now() + TURN_TIMEOUT_MS; Date.now() < deadline; await sleep(50)) {
    const page: { turns: { reply: string }[] } = JSON.parse(
      await call(`${url}/_onceward/sessions/${sessionKey}/turns`, headers),
    )
    if (page.turns.length > 0) return page.turns.map(({ reply }) => reply).join('\n')
  }
  throw new Error('the event got no turn')
}

export async function demo(): Promise<void> {
  const agent = new SampleAgent()
  const agentUrl = await agent.start()
  const gateway = new DemoGateway(agentUrl, agentUrl + CHAT_PATH)
  const toolServer = [process.execPath, TOOL_SERVER, agentUrl + CHAT_PATH]
  const direct: Way = {
    chat: (key, stream) => chat(agentUrl, key, stream),
    // With no inbox, each delivery wakes the agent.
    event: (key) => chat(agentUrl, key),
    restart: async () => {},
    tools: () => new ToolClient(toolServer, gateway.env),
  }
  const guarded: Way = {
    chat: (key, stream) => chat(gateway.url, key, stream),
    event: (key) => deliverEvent(gateway, key),
    restart: () => gateway.kill().then(() => gateway.start()),
    tools: () => new ToolClient([process.execPath, MAIN, 'mcp', '--', ...toolServer], gateway.env),
  }
  const measure = async (scenario: Scenario, way: Way): Promise<string> => {
    const before = agent.runs
    const answers = new Set(await scenario(way, randomUUID()))
    return `${counted(agent.runs - before, 'run')}, ${counted(answers.size, 'answer')}`
  }
  try {
    await gateway.start()
    print(`A sample agent is counting its runs at ${agentUrl}, with Onceward before it at ${gateway.url}.\n`)
    const rows = [['Duplicates', 'Without Onceward', 'With Onceward']]
    for (const [name, scenario] of Object.entries(SCENARIOS)) {
      rows.push([name, await measure(scenario, direct), await measure(scenario, guarded)])
    }
    printTable(rows)
    print('\nTo put it before an MCP server: onceward mcp -- COMMAND')
    print('To put it before an HTTP server: onceward serve --upstream http://127.0.0.1:3000')
  } finally {
    await gateway.remove()
    agent.stop()
  }
}
