import { type ChildProcessByStdio, spawn } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import { constants } from 'node:os'
import { PassThrough, type Readable, type Writable } from 'node:stream'
import { finished } from 'node:stream/promises'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Flags } from '../../config/load.js'
import { DEFAULT_POLICY, type InDoubt, type Reconciler } from '../../engine/record/record.js'
import { messageOf } from '../../errors.js'
import { DEFAULT_TENANT } from '../../http/policy/callers.js'
import { serverOfCommand } from '../../presets/mcp/identity.js'
import { ROUTE_ID } from '../../presets/mcp/routes.js'
import type { CallerVerdict } from '../../presets/preset.js'
import { note } from '../output.js'
import { type StdioSettings, stdioSettings } from './settings.js'

type Server = ChildProcessByStdio<Writable, Readable, null>

const SIGNALS = ['SIGTERM', 'SIGINT', 'SIGHUP', 'SIGQUIT', 'SIGUSR2'] as const
/** A process that the server left behind may hold its output open. */
const LAST_OUTPUT_MS = 500
/** After a signal and the server's end, neither the store nor a client that does not read is waited for any longer. */
const LAST_WRITES_MS = 5000

const warn = (message: string): void => note(`onceward: ${message}`)

/** Runs a stdio MCP server behind Onceward, and ends as the server does. Only the protocol goes to standard output. */
export async function runStdioServer(command: readonly string[], flags: Flags): Promise<void> {
  const settings = await stdioSettings(flags)
  const [file = '', ...args] = command
  // The server starts while the store is being opened.
  const server = spawn(file, args, { stdio: ['pipe', 'pipe', 'inherit'] })
  try {
    await once(server, 'spawn')
  } catch (error) {
    const missing = (error as NodeJS.ErrnoException).code === 'ENOENT'
    warn(`${file} cannot be started: ${missing ? 'there is no such command' : messageOf(error)}`)
    process.exit(missing ? 127 : 126)
  }
  const exited = once(server, 'exit')
  for (const signal of SIGNALS)
    process.on(signal, () => {
      server.kill(signal)
      void exited.then(() => setTimeout(() => endAs(server), LAST_WRITES_MS))
    })
  process.stderr.on('error', () => {})
  try {
    await relay(settings, command, server)
  } catch (error) {
    server.kill()
    server.stdin.destroy()
    server.stdout.destroy()
    server.unref()
    throw error
  }
  endAs(server)
}

function endAs({ exitCode, signalCode }: Server): void {
  if (signalCode && [...SIGNALS, 'SIGKILL'].includes(signalCode))
    process.removeAllListeners(signalCode).kill(process.pid, signalCode)
  process.exit(exitCode ?? 128 + constants.signals[signalCode as NodeJS.Signals])
}

async function relay(settings: StdioSettings, command: readonly string[], child: Server): Promise<void> {
  const { config, timeoutMs, waitMs, maxBytes } = settings
  const exited = once(child, 'exit')
  // Node discards the output of a child that ends before anything reads it.
  const output = child.stdout.pipe(new PassThrough())
  const [{ startRuntime }, { ToolPolicy }, { StdioRelay }] = await Promise.all([
    import('../../runtime/runtime.js'),
    import('../../presets/mcp/policy.js'),
    import('../../presets/mcp/stdio/relay.js'),
  ])
  const server = serverOfCommand(command)
  const principal = `stdio:${server}`
  const reconcilerOf = (route: string): Reconciler | undefined => onlyFor(principal, settings.reconcilerOf?.(route))
  const { engine, startMonitor, close } = await startRuntime(config, { deployment: server, reconcilerOf, warn })
  const { records } = engine
  startMonitor()

  const resolve = async (verdict: CallerVerdict): Promise<void> =>
    (await import('../../operator/api.js')).operatorApi({ config, records, via: 'tool' }).operations.resolve(verdict)
  const policy = { ...DEFAULT_POLICY, route: ROUTE_ID, waitMs }
  const stdio = new StdioRelay({
    policy: new ToolPolicy({ engine, settings: settings.mcp, timeoutMs, resolve }),
    caller: {
      tenant: DEFAULT_TENANT,
      credentials: '',
      server,
      session: randomUUID(),
      policy,
      facts: () => ({ principal }),
    },
    client: { from: process.stdin, to: process.stdout },
    server: { from: output, to: child.stdin },
    maxBytes,
  })
  // A crash would put every running call in doubt, which is worse than any one fault.
  process.on('uncaughtException', (error) => warn(`Unexpected error: ${error.stack ?? error}`))
  await exited
  do await Promise.race([finished(output), sleep(LAST_OUTPUT_MS)])
  while (!output.readableEnded && output.isPaused())
  await stdio.close()
  await engine.idle()
  await close()
}

/** Other servers' calls are in the same store, and this server's reconciler knows nothing of them. */
function onlyFor(principal: string, reconciler: Reconciler | undefined): Reconciler | undefined {
  if (!reconciler) return undefined
  const ask = async (hash: string, doubt: InDoubt, signal: AbortSignal): ReturnType<Reconciler['ask']> =>
    doubt.identity.description.principal === principal ? reconciler.ask(hash, doubt, signal) : { outcome: 'unknown' }
  return { afterMs: reconciler.afterMs, ask }
}
