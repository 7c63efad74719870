import { inspect } from 'node:util'
import { parseJson } from '../base/json.js'
import { OncewardError, type Refusal } from '../errors.js'
import { type Counter, copyWith, counterFor, type Guard } from './guard.js'
import { OPERATION, type RunningTool } from './operation.js'
import { perform } from './perform.js'
import { RunCounts } from './run-counts.js'

interface RunContext {
  /** Shared by the run and the agents that it calls as tools. `requests` counts the model's turns. */
  readonly usage?: { readonly requests: number }
  toolInput?: unknown
}

interface Details {
  readonly signal?: AbortSignal
  readonly toolCall?: { readonly callId?: string }
}

/** What Onceward uses of an OpenAI Agents function tool. */
export interface AgentsTool {
  readonly name: string
  readonly outputSchema?: unknown
  readonly errorFunction?: ((context: RunContext, error: unknown, details: Details) => unknown) | null
  /** Only an agent that is used as a tool has this. */
  readonly on?: unknown
  invoke(context: RunContext, input: string, details?: Details): Promise<unknown>
  needsApproval?(context: RunContext, input: unknown, callId?: string): Promise<boolean>
}

/** What the SDK gives the model for any error in a tool that has no `errorFunction`. */
const HIDDEN_ERROR = 'An error occurred while running the tool. Please try again.'
const SAYS_TIMEOUT = /time[d _-]*out|abort|deadline|ECONNRESET|EPIPE|socket hang up|fetch failed|terminated|connection/i
const COUNTS = 'oncewardCounts'
const countsOfRun = new WeakMap<object, RunCounts>()

/** An agent that is used as a tool can pause for approvals of its own, so it is returned as it is. */
export function guardAgentsTool(guard: Guard, tool: AgentsTool): AgentsTool {
  if (typeof tool.on === 'function') return tool
  const namespace = namespaceOf(tool)

  async function invoke(context: RunContext, input: string, details: Details = {}): Promise<unknown> {
    const callId = details.toolCall?.callId
    const json = parseJson(input)
    const call = { tool: tool.name, callId, args: json === undefined ? input : json, signal: details.signal, namespace }
    const performing = perform(
      guard,
      { ...call, counter: counterOf(context, callId) },
      {
        async run(operation: RunningTool): Promise<unknown> {
          const { watched, signs } = watch(details, operation)
          const result = await tool.invoke(context, input, watched)
          if (signs.started && !operation.declared && mayBeTimeout(result, signs.caught)) operation.outcomeUnknown()
          return result
        },
        refusal(advice: string, refusal: Refusal): unknown {
          if (!tool.outputSchema) return advice
          const error = new OncewardError({ ...refusal, detail: advice })
          if (!tool.errorFunction) throw error
          return tool.errorFunction(context, error, details)
        },
      },
    )
    return (await performing.next()).value
  }

  // The SDK finds a tool's parser by its `invoke`, so a policy would otherwise see the arguments unparsed.
  async function needsApproval(context: RunContext, input: unknown, callId?: string): Promise<unknown> {
    return tool.needsApproval?.(context, await parsedBySchema(tool, input), callId)
  }

  return copyWith(tool, tool.needsApproval?.length ? { invoke, needsApproval } : { invoke })
}

/**
 * A tool cannot read the conversation here, so calls are numbered within the run. The counts travel in `toolInput`,
 * which a saved `RunState` keeps and which a top-level run does not otherwise use.
 */
function counterOf(context: RunContext | undefined, callId: string | undefined): Counter | undefined {
  if (!context?.usage) return undefined
  const { usage, toolInput } = context
  const saved = (toolInput as { [COUNTS]?: object } | null | undefined)?.[COUNTS]
  const counts = countsOfRun.get(usage) ?? new RunCounts(saved && JSON.parse(JSON.stringify(saved)))
  countsOfRun.set(usage, counts)
  if (toolInput === undefined || saved) context.toolInput = { [COUNTS]: counts }
  return counterFor(counts, usage.requests > 0 ? String(usage.requests) : callId)
}

/** Tools in different namespaces may share a name. */
function namespaceOf(tool: AgentsTool): unknown {
  const symbol = symbolOf(tool, 'functionToolNamespace')
  return symbol && Reflect.get(tool, symbol)
}

/**
 * The SDK turns a tool's error into text inside `invoke`, where it cannot be caught. Its runner's `details` give two
 * signs: a callback is called once the arguments are valid, and a setting is read before an `errorFunction` runs.
 */
function watch(
  details: Details,
  operation: RunningTool,
): { watched: Details; signs: { started: boolean; caught: boolean } } {
  const onParsed = symbolOf(details, 'openai.agents.functionToolParsedInputCallback')
  const setting = symbolOf(details, 'functionToolTraceIncludeSensitiveData')
  const signs = { started: !onParsed, caught: false }
  const members: object = { [OPERATION]: operation }
  if (onParsed) {
    Reflect.set(members, onParsed, (input: unknown): void => {
      signs.started = true
      Reflect.get(details, onParsed)?.(input)
    })
  }
  if (setting) {
    const get = (): unknown => {
      signs.caught = true
      return Reflect.get(details, setting)
    }
    Object.defineProperty(members, setting, { get })
  }
  return { watched: copyWith(details, members), signs }
}

function mayBeTimeout(result: unknown, isFromErrorFunction: boolean): boolean {
  if (typeof result === 'string' && result.startsWith(HIDDEN_ERROR)) return true
  return isFromErrorFunction && SAYS_TIMEOUT.test(inspect(result))
}

function symbolOf(object: object, description: string): symbol | undefined {
  return Object.getOwnPropertySymbols(object).find((symbol) => symbol.description === description)
}

async function parsedBySchema(tool: AgentsTool, input: unknown): Promise<unknown> {
  const sdk = await import('@openai/agents-core/utils/internal').catch(() => undefined)
  const prepared = sdk?.prepareFunctionToolInput?.(tool as never, JSON.stringify(input))
  return prepared?.result.success ? prepared.result.value : input
}
