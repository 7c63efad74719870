import { scrypt } from 'node:crypto'
import { isOperationHash, recordId } from '../../engine/record/identity.js'
import { DEFAULT_POLICY } from '../../engine/record/record.js'
import { readDoubt } from '../../engine/settle/lookup.js'
import { attemptName, OperatorError } from '../../engine/settle/resolution.js'
import { Format } from '../../store/format.js'
import type { Records } from '../../store/records.js'
import { fieldsOf, type Message } from '../json-rpc/message.js'
import type { CallerVerdict } from '../preset.js'
import type { ToolCaller } from './identity.js'
import { textResponse } from './protocol.js'

export const RESOLVE_TOOL = 'onceward_resolve'

export const RESOLVE_TOOL_JSON: string = JSON.stringify({
  name: RESOLVE_TOOL,
  title: 'Settle an interrupted tool call',
  description:
    'Records whether an interrupted tool call took effect. Use it only when a tool result has named an operation, ' +
    'and only after you have checked, with a tool that only reads or by asking the user. Never guess: after ' +
    '"not-run" the same call runs again, and a wrong answer repeats its effect.',
  inputSchema: {
    type: 'object',
    properties: {
      operation: { type: 'string', description: 'The operation that the tool result named.' },
      outcome: {
        type: 'string',
        enum: ['ran', 'not-run'],
        description: '"ran" if the effect is there. "not-run" if you have made sure that it is not.',
      },
    },
    required: ['operation', 'outcome'],
  },
  // Clients ask the person before they call a destructive tool.
  annotations: { readOnlyHint: false, destructiveHint: true, idempotentHint: false, openWorldHint: false },
})

const PREFIX = 'm:'
const FORMAT = new Format<{ readonly attempt: string }>('The note of a doubt', 1)
const SCRYPT_COST = 4096
const USAGE = 'Give "operation" as the tool result named it, and "outcome" as "ran" or "not-run". Nothing was changed.'
const UNKNOWN = 'No call of yours is in doubt under this operation. Nothing was changed.'
const SETTLED = {
  ran: 'Recorded: the call took effect. Do not make it again.',
  'not-run': 'Recorded: the call did not take effect. The same call will now run.',
}

/** Lets a caller settle a doubt of its own: one that it has been told of, and only the attempt that it was told of. */
export class OwnDoubts {
  readonly #records: Records
  readonly #resolve: (verdict: CallerVerdict) => Promise<void>

  constructor(records: Records, resolve: (verdict: CallerVerdict) => Promise<void>) {
    this.#records = records
    this.#resolve = resolve
  }

  /** Notes that the caller is about to be told of this doubt. Resolves to whether it can settle it. */
  async tell(caller: ToolCaller, operation: string): Promise<boolean> {
    const doubt = await readDoubt(this.#records, recordId(operation))
    if (!doubt) return false
    const note = { value: FORMAT.encode({ attempt: attemptName(doubt) }), ttlMs: DEFAULT_POLICY.doubtMs }
    return this.#records.update(await noteId(caller, operation), () => note)
  }

  /** The response to a call of the tool. It rejects when the store fails. */
  async answer(caller: ToolCaller, request: Message): Promise<Buffer> {
    const { operation: hash, outcome } = fieldsOf(request.params.arguments)
    if (typeof hash !== 'string' || !isOperationHash(hash) || (outcome !== 'ran' && outcome !== 'not-run'))
      return textResponse(request, USAGE, true)
    const note = await this.#records.read(await noteId(caller, hash))
    if (!note) return textResponse(request, UNKNOWN, true)
    try {
      await this.#resolve({ hash, attempt: FORMAT.decode(note.value).fields.attempt, resolution: { outcome } })
      return textResponse(request, SETTLED[outcome], false)
    } catch (error) {
      if (!(error instanceof OperatorError)) throw error
      return textResponse(request, 'This operation has been settled already, or has ended. Nothing was changed.', true)
    }
  }
}

/** The salt is in the store too, so the digest is a slow one: a stolen store must not serve to guess credentials. */
function noteId({ tenant, server, credentials }: ToolCaller, operation: string): Promise<string> {
  return new Promise((resolve, reject) =>
    scrypt(JSON.stringify([tenant, server, credentials]), operation, 24, { cost: SCRYPT_COST }, (error, name) =>
      error ? reject(error) : resolve(PREFIX + name.toString('base64url')),
    ),
  )
}
