import { LRUCache } from 'lru-cache'
import type { Clock } from '../../base/async/clock.js'
import type { Verdict } from '../../engine/answer.js'
import type { Engine } from '../../engine/engine.js'
import type { Correction } from '../../engine/keyless/ending.js'
import { KeylessCalls } from '../../engine/keyless/keyless.js'
import { digest } from '../../engine/record/identity.js'
import { adviceFor } from '../../engine/settle/advice.js'
import { type Refusal, refuse } from '../../errors.js'
import type { Message } from '../json-rpc/message.js'
import type { CallerVerdict } from '../preset.js'
import { type IncomingCall, ToolCall } from './call.js'
import { ToolCatalog } from './catalog.js'
import { identify, keyOf } from './identity.js'
import { CALL, isTimeout, textResponse } from './protocol.js'
import { OwnDoubts, RESOLVE_TOOL } from './resolve-tool.js'
import type { McpSettings, ToolSettings } from './settings.js'

/** Protected calls that one process has open at once. */
const MAX_OPEN_CALLS = 10_000
/** Calls that have ended, and that a late cancel or a resumed stream may still be about. */
const MAX_RECENT_CALLS = 20_000
/** The 2025 SDK sends a cancel when a signal aborts, even long after the result. Only this soon did the two cross. */
const CROSSED_MS = 1000

export interface ToolPolicyOptions {
  readonly engine: Engine
  readonly settings: McpSettings
  /** How long a call may go on after its client has left. */
  readonly timeoutMs: number
  readonly resolve: (verdict: CallerVerdict) => Promise<void>
}

interface RecentCall {
  readonly correct: Correction
  readonly endedAt: number
  cancelled: boolean
}

/** What Onceward does with MCP's messages, on any transport and in both eras of the protocol. */
export class ToolPolicy {
  readonly catalog: ToolCatalog = new ToolCatalog()
  readonly keyless: KeylessCalls
  readonly clock: Clock
  readonly timeoutMs: number
  /** The calls that this process has forwarded, by operation. */
  readonly running = new Map<string, ToolCall>()
  readonly #engine: Engine
  readonly #settings: McpSettings
  readonly #doubts: OwnDoubts
  readonly #open = new Map<string, ToolCall[]>()
  readonly #recent: LRUCache<string, RecentCall>
  readonly #work = new Set<Promise<unknown>>()

  constructor({ engine, settings, timeoutMs, resolve }: ToolPolicyOptions) {
    this.#engine = engine
    this.#settings = settings
    this.clock = engine.records.clock
    this.timeoutMs = timeoutMs
    this.keyless = new KeylessCalls(engine)
    this.#doubts = new OwnDoubts(engine.records, resolve)
    const one = (): number => 1
    this.#recent = new LRUCache({ maxSize: MAX_RECENT_CALLS, sizeCalculation: one, ttl: settings.window.ms })
  }

  get openCalls(): ToolCall[] {
    return [...this.#open.values()].flat()
  }

  /** Whether a client's message is for `take`. Any other is passed on. `key` is the transport's own. */
  protects(request: Message, audience: string, key?: string): boolean {
    const { name } = request.params
    if (request.method !== CALL || typeof name !== 'string' || request.id === undefined) return false
    const { protect, dedupe } = this.#settingsOf(name)
    const hint = this.catalog.hintOf(audience, name)
    if (name === RESOLVE_TOOL) return true
    if (protect !== undefined || dedupe) return protect !== false
    // A key given to a tool that only reads is something to look up.
    return hint === 'idempotent' ? keyOf(request, key) !== undefined : hint !== 'read-only'
  }

  /** Sees a call through. Resolves when it has ended, and never rejects. `opened` gets it at once, if it is protected. */
  take(incoming: IncomingCall, opened?: (call: ToolCall) => void): Promise<unknown> {
    const { request, caller, audience, channel } = incoming
    const tool = request.params.name as string
    if (this.#work.size >= MAX_OPEN_CALLS)
      return this.refusalOf(incoming, refuse('overloaded')).then((response) => channel.respond(response))
    if (tool === RESOLVE_TOOL) return this.#track(this.#resolve(incoming))

    const dedupeMs = this.#settingsOf(tool).dedupe?.ms
    const windowMs = Math.max(this.#settings.window.ms, dedupeMs ?? 0)
    const identity = identify(
      this.#engine,
      request,
      caller,
      this.catalog.routeOf(audience, tool),
      incoming.argumentsDigest,
    )
    const call = new ToolCall(this, incoming, { windowMs, dedupeMs, ...identity })
    const name = nameOf(incoming.connection, request.id as string)
    this.#open.set(name, [...(this.#open.get(name) ?? []), call])
    opened?.(call)
    return this.#track(call.ended.then(() => this.#ended(name, call)))
  }

  /** The open calls with an id, the exact one first. A server written in JavaScript rounds a long number. */
  callsWith(connection: string, id: string | undefined): readonly ToolCall[] {
    const calls = (id !== undefined && this.#open.size > 0 && this.#open.get(nameOf(connection, id))) || []
    const exact = calls.filter(({ incoming }) => incoming.request.id === id)
    return exact.length > 0 ? exact : calls
  }

  /** Hears that a client has cancelled a request. Gives whether to pass the cancel on to the server. */
  cancelled(connection: string, id: string | undefined, reason: unknown): boolean {
    const calls = this.callsWith(connection, id)
    if (calls.length > 0) return calls.map((call) => call.cancel(this.stops(call, reason))).includes(true)
    const recent = id === undefined ? undefined : this.#recent.get(nameOf(connection, id))
    if (!recent || recent.cancelled || !isTimeout(reason)) return true
    // The client gave up while the result was on its way.
    recent.cancelled =
      !String(reason).startsWith('TimeoutError') || this.clock.monotonic() - recent.endedAt < CROSSED_MS
    if (recent.cancelled) recent.correct(false)
    return true
  }

  /** Whether a cancel with this reason is to stop the tool. */
  stops({ incoming }: ToolCall, reason: unknown): boolean {
    const onCancel = this.#settingsOf(incoming.request.params.name as string).on_cancel ?? this.#settings.on_cancel
    return onCancel === 'forward' && !isTimeout(reason)
  }

  /** Hears that a result reached its client after all, on another stream. */
  resumed(connection: string, id: string): void {
    const recent = this.#recent.get(nameOf(connection, id))
    if (recent && !recent.cancelled) recent.correct(true)
  }

  /** For a call that got no claim. If its tool has not been listed the server is asked, since the tool may only read. */
  async passesAfterAll({ request, audience, caller, channel }: IncomingCall, verdict: Verdict): Promise<boolean> {
    if (caller.failsOpen && verdict.kind === 'refused' && verdict.code === 'store_unavailable' && !verdict.ran)
      return true
    const tool = request.params.name as string
    const { protect, dedupe } = this.#settingsOf(tool)
    if (protect || dedupe) return false
    if (!this.catalog.hintOf(audience, tool)) await this.catalog.learn(audience, request, channel.ask)
    return !this.protects(request, audience, caller.key)
  }

  /** A refusal as a tool's result, which reaches the model. */
  async refusalOf({ request, caller }: IncomingCall, refusal: Refusal): Promise<Buffer> {
    const { code, operation } = refusal
    const settles =
      code === 'outcome_unknown' && operation && (await this.#doubts.tell(caller, operation).catch(() => false))
    const advice = adviceFor(request.params.name as string, refusal, settles ? RESOLVE_TOOL : undefined)
    return textResponse(request, advice, true, { 'onceward/code': code, 'onceward/operation': operation })
  }

  /** Resolves when every call has ended, and the store knows. One that still runs is then in doubt. */
  async close(): Promise<void> {
    for (const call of this.openCalls) {
      if (call.forwarded) call.lost('connection_broken')
      else call.left()
    }
    await Promise.all(this.#work)
    await this.keyless.settled()
  }

  async #resolve(incoming: IncomingCall): Promise<void> {
    const { request, caller, channel } = incoming
    const response = await this.#doubts
      .answer(caller, request)
      .catch((cause: unknown) => this.refusalOf(incoming, refuse('store_unavailable', { cause })))
    await channel.respond(response)
  }

  #ended(name: string, call: ToolCall): void {
    const others = this.#open.get(name)?.filter((each) => each !== call) ?? []
    if (others.length > 0) this.#open.set(name, others)
    else this.#open.delete(name)
    this.#recent.set(name, { correct: call.correction, endedAt: this.clock.monotonic(), cancelled: call.cancelled })
  }

  #track(work: Promise<unknown>): Promise<unknown> {
    this.#work.add(work)
    return work.finally(() => this.#work.delete(work))
  }

  #settingsOf(tool: string): ToolSettings {
    const { tools } = this.#settings
    return (Object.hasOwn(tools, tool) && tools[tool]) || {}
  }
}

function nameOf(connection: string, id: string): string {
  return `${connection} ${id.startsWith('"') ? digest(id) : Number(id)}`
}
