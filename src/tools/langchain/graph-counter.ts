import { randomUUID } from 'node:crypto'
import { setTimeout } from 'node:timers/promises'
import type { Conversation } from '../conversation.js'
import type { Counter } from '../guard.js'
import type { Notes } from '../notes.js'
import type { ToolConfig } from './config.js'

/** The latest answers to one kind of call that are kept. A resume from further back finds no count, and replays. */
const MAX_ANSWERS = 32
/** How many checkpoints are searched for the one at which a call was answered. */
const MAX_ANCESTORS = 10_000
/** How long the current checkpoint is waited for: 10 times 50 ms. */
const SAVE_WAITS = 10
const SAVE_WAIT_MS = 50

/** Where in a graph's execution a call was made. */
interface Position {
  readonly invocation: string
  /** The checkpoint of the outermost graph. */
  readonly root: string
  /** The namespace, checkpoint and step of the innermost graph. */
  readonly namespace: string
  readonly checkpoint: string
  readonly step: number
  /** Names one attempt at one task. */
  readonly attempt: string
  /** In the functional API, which call of `task()` this is. All of them share a step. */
  readonly order: number | undefined
  readonly callId: string | undefined
}

interface Answer extends Position {
  readonly number: number
}

const ids = new WeakMap<object, string>()
/** For graphs without a checkpointer, which cannot be resumed. */
const answersInMemory = new WeakMap<object, Map<string, readonly Answer[]>>()

/**
 * Numbers calls by where in a graph they were answered. That serves a node that calls a tool itself, and a conversation
 * whose old messages have been removed. A task that runs again, after an interrupt or an error, gets the same numbers.
 */
export function graphCounter(
  notes: Notes,
  config: ToolConfig,
  conversation: Conversation | undefined,
): Counter | undefined {
  const here = positionOf(config)
  const { writer, configurable: { thread_id: thread, __pregel_checkpointer: checkpointer } = {} } = config
  if (!here || !writer) return undefined
  const memory = answersInMemory.get(writer) ?? new Map<string, readonly Answer[]>()
  answersInMemory.set(writer, memory)
  const shown = new Set(conversation?.turns.flatMap(({ calls }) => calls.map(({ id }) => id)))

  return {
    async answered(identity: string): Promise<number> {
      const name = ['graph', thread, identity]
      const all = (checkpointer ? await notes.read<Answer[]>(name) : memory.get(notes.idOf(name))) ?? []
      // Calls that the conversation shows are counted there. Calls of another graph are no part of this conversation.
      const answers = conversation
        ? all.filter(({ callId, namespace }) => callId && !shown.has(callId) && namespace === here.namespace)
        : all
      const earlier = answers.filter(({ invocation }) => invocation !== here.invocation)
      const ancestors = await ancestorsOf(config, here, earlier, conversation !== undefined)
      const isSeen = (answer: Answer): boolean => {
        const [theirs, ours] = conversation ? [answer.checkpoint, here.checkpoint] : [answer.root, here.root]
        if (theirs !== ours) return answer.invocation === here.invocation || ancestors.has(theirs)
        return !conversation && precedes(answer, here)
      }
      return Math.max(0, ...answers.filter(isSeen).map(({ number }) => number + 1))
    },
    async note(identity: string, number: number): Promise<void> {
      const name = ['graph', thread, identity]
      const add = (answers: readonly Answer[] = []): Answer[] => [...answers, { ...here, number }].slice(-MAX_ANSWERS)
      if (checkpointer) await notes.write(name, add)
      else memory.set(notes.idOf(name), add(memory.get(notes.idOf(name))))
    },
  }
}

/** For two calls within one step of the outermost graph. */
function precedes(first: Position, second: Position): boolean {
  if (first.attempt === second.attempt) return true
  if (first.namespace !== second.namespace) return false
  if (first.step !== second.step) return first.step < second.step
  return first.order !== undefined && second.order !== undefined && first.order < second.order
}

/**
 * The checkpoints that led here, as far back as the latest of `answers`. Without a conversation the search ends at the
 * last input, since a graph that is given its input again starts its work again.
 */
async function ancestorsOf(
  { configurable }: ToolConfig,
  here: Position,
  answers: readonly Answer[],
  hasConversation: boolean,
): Promise<ReadonlySet<string>> {
  const found = new Set<string>()
  const checkpointer = configurable?.__pregel_checkpointer
  if (!checkpointer || answers.length === 0) return found
  const [namespace, current] = hasConversation ? [here.namespace, here.checkpoint] : ['', here.root]
  const wanted = new Set(answers.map((answer) => (hasConversation ? answer.checkpoint : answer.root)))
  const thread = { thread_id: configurable?.thread_id, checkpoint_ns: namespace }
  let saved = await checkpointer.getTuple({ configurable: { ...thread, checkpoint_id: current } })
  // LangGraph saves a checkpoint while the next step runs, so the latest ones may be on their way.
  for (let tries = 0; !saved && tries < SAVE_WAITS; tries++) {
    await setTimeout(SAVE_WAIT_MS)
    saved = await checkpointer.getTuple({ configurable: { ...thread, checkpoint_id: current } })
  }
  // With durability `exit` they never come. The thread's last checkpoint is then where this invocation began.
  if (!saved && hasConversation) saved = await checkpointer.getTuple({ configurable: thread })
  while (saved && found.size < MAX_ANCESTORS) {
    const { id } = saved.checkpoint
    found.add(id)
    if ((id !== current && wanted.has(id)) || (!hasConversation && saved.metadata?.source === 'input')) break
    const step = saved.metadata?.step ?? 0
    saved = saved.parentConfig && (await checkpointer.getTuple(saved.parentConfig))
    // An input may lie among steps that were not saved.
    if (!hasConversation && saved?.metadata?.step !== step - 1) break
  }
  return found
}

function positionOf({ configurable, metadata, writer, executionInfo, toolCall }: ToolConfig): Position | undefined {
  const graphs = Object.entries(configurable?.checkpoint_map ?? {})
  const [outer, inner, task] = [graphs[0], graphs.at(-1), configurable?.__pregel_scratchpad]
  if (!outer || !inner || !task || !writer) return undefined
  const path = metadata?.langgraph_path
  return {
    invocation: idOf(writer),
    root: outer[1],
    namespace: inner[0],
    checkpoint: inner[1],
    step: metadata?.langgraph_step ?? 0,
    attempt: `${idOf(task)}/${executionInfo?.nodeAttempt ?? 1}`,
    order: Array.isArray(path?.[1]) && typeof path?.[2] === 'number' ? path[2] : undefined,
    callId: toolCall?.id,
  }
}

function idOf(object: object): string {
  const id = ids.get(object) ?? randomUUID()
  ids.set(object, id)
  return id
}
