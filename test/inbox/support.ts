import { request } from 'undici'
import { onTestFinished } from 'vitest'
import { systemClock } from '../../src/base/async/clock.js'
import { Engine } from '../../src/engine/engine.js'
import { Inbox } from '../../src/inbox/inbox.js'
import { MemoryStore } from '../../src/store/memory/store.js'
import { Records } from '../../src/store/records.js'
import { until } from '../support/processes.js'
import { startUpstream } from '../support/upstream.js'

export const TOKEN = 'events-token'
export const CHAT = '/v1/chat/completions'
export const HOUR_MS = 3_600_000

export const finished = (sessionKey: string, runId: string, more = {}) => ({
  event: 'exec.finished',
  payload: { sessionKey, runId, command: 'make', exitCode: 0, output: 'ok', ...more },
})

export async function post(url: string, body: unknown, headers = {}) {
  const response = await request(`${url}/_onceward/events`, {
    method: 'POST',
    headers: { authorization: `Bearer ${TOKEN}`, ...headers },
    body: typeof body === 'string' || body instanceof Buffer ? body : JSON.stringify(body),
  })
  return { status: response.statusCode, headers: response.headers, body: await response.body.json() }
}

export const getTurns = (url: string, key: string, query = '', init = {}) =>
  fetch(`${url}/_onceward/sessions/${encodeURIComponent(key)}/turns${query}`, {
    ...init,
    headers: { authorization: `Bearer ${TOKEN}`, ...init.headers },
  })

export const untilTurns = (url: string, key: string, count = 1, timeoutMs = 30_000) =>
  until(
    `turn ${count} of ${key}`,
    async () => {
      const { turns } = await (await getTurns(url, key)).json()
      return turns.length >= count && turns
    },
    timeoutMs,
  )

export const runIdsIn = (prompt: string) => [...prompt.matchAll(/, run "([^"]+)"/g)].map((match) => match[1])

/** A chat endpoint that counts its calls. `on(runId, behaviour)` takes over the calls for one event. */
export async function startAgent(options = {}) {
  const server = await startUpstream(options)
  const behaviours = new Map()
  const promptOf = (call) => JSON.parse(call.body).messages.at(-1).content
  server.on(CHAT, async (response, call) => {
    for (const runId of runIdsIn(promptOf(call))) await behaviours.get(runId)?.(response, call)
    if (response.headersSent || response.destroyed) return
    response.end(JSON.stringify({ choices: [{ message: { role: 'assistant', content: `reply ${call.run}` } }] }))
  })
  const callsFor = (runId: string) => server.callsTo(CHAT).filter((call) => runIdsIn(promptOf(call)).includes(runId))
  return {
    server,
    url: server.url + CHAT,
    on: (runId: string, behaviour) => behaviours.set(runId, behaviour),
    callsFor,
    reached: (runId: string, count = 1) => until(`call ${count} for ${runId}`, () => callsFor(runId).length >= count),
    seen: () => server.callsTo(CHAT).flatMap((call) => runIdsIn(promptOf(call))),
  }
}

/** Inboxes in this process on one memory store, with a clock that can jump and writes that can be tampered with. */
export function cluster({ storeSharesClock = false } = {}) {
  let skippedMs = 0
  let steppedMs = 0
  const trueClock = {
    ...systemClock,
    now: () => Date.now() + skippedMs,
    monotonic: () => performance.now() + skippedMs,
  }
  const clock = { ...trueClock, now: () => trueClock.now() + steppedMs }
  const store = new MemoryStore({ clock: storeSharesClock ? clock : trueClock })
  function start({ swap = (changes) => store.swap(changes), leaseMs = 60_000, ...options } = {}) {
    const view = new Proxy(store, {
      get: (_, name) =>
        name === 'swap' ? swap : typeof store[name] === 'function' ? store[name].bind(store) : store[name],
    })
    const engine = new Engine({ records: new Records(view, { clock }), namespace: 'test', leaseMs, warn() {} })
    const events = []
    const inbox = new Inbox({ engine, warn() {}, observe: (event) => events.push(event), ...options })
    const kill = () => {
      inbox.stopTurns()
      return engine.close()
    }
    onTestFinished(kill)
    const at = (key: string) => inbox.address('t', key)
    const show = (key = 's') => inbox.directory.show(at(key))
    return {
      inbox,
      events,
      kill,
      show,
      at,
      send: async (runId: string, key = 's', more = {}) => {
        const result = await inbox.ingest('t', finished(key, runId, more))
        return result.code ?? result.kind
      },
      turns: async (key = 's') => (await inbox.directory.turns(at(key))).turns,
      reaches: (state: string, key = 's') =>
        until(`${key} to be ${state}`, async () => (await show(key))?.state === state),
    }
  }
  const skip = (ms: number) => {
    skippedMs += ms
  }
  /** Sets the wall clock, while no time passes. */
  const step = (ms: number) => {
    steppedMs += ms
  }
  return { store, start, skip, step }
}

/** An agent function that records the run ids of each call. */
export function recorder(answer = (_request, _call: number): unknown => undefined) {
  const calls: string[][] = []
  const agent = async (request) => {
    calls.push(request.events.map(({ runId }) => runId))
    return (await answer(request, calls.length)) ?? { kind: 'replied', reply: `reply ${calls.length}` }
  }
  return { calls, agent }
}
