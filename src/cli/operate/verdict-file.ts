import { isUtf8 } from 'node:buffer'
import { isDeepStrictEqual } from 'node:util'
import { z } from 'zod'
import { parseJson } from '../../base/json.js'
import { oneOf, scalar } from '../../base/settings.js'
import { isOperationHash } from '../../engine/record/identity.js'
import { ConfigError } from '../../errors.js'
import type { OperationVerdict } from '../../operator/operations.js'
import { problemsOf, resolutionIn, VERDICT_SHAPE } from '../../operator/verdict.js'
import { printable } from '../output.js'

const SHOWN_PROBLEMS = 20
const NOT_JSON = 'it is not JSON. Write each verdict as one object on one line, as `jq -c` does'
/** What `keys list --json` says of an operation. A line may keep these, so that a listing can be edited into verdicts. */
const LISTED = [
  'state',
  'route',
  'tenant',
  'method',
  'path',
  'requestId',
  'principal',
  'labels',
  'startedAt',
  'reason',
  'schema_version',
  'started_at',
  'expires_at',
  'envelope',
]

const HASH = scalar("an operation's hash", (text) =>
  isOperationHash(text.toLowerCase()) ? text.toLowerCase() : undefined,
)
const LINE = z
  .strictObject({
    ...Object.fromEntries(LISTED.map((name) => [name, z.unknown().optional()])),
    ...VERDICT_SHAPE,
    outcome: oneOf('ran', 'not-run', 'unknown'),
    operation: HASH.optional(),
    hash: HASH.optional(),
    attempt: z.string().nullish(),
  })
  .transform(({ operation, hash = operation, attempt, outcome, ...answer }, context): OperationVerdict | undefined => {
    if (hash === undefined) context.addIssue("operation is missing: it must be an operation's hash")
    else if (hash !== (operation ?? hash)) context.addIssue('operation and hash name different operations')
    if (hash === undefined || outcome === 'unknown') return undefined
    return { hash, attempt: attempt ?? undefined, resolution: resolutionIn({ ...answer, outcome }, context) }
  })

export interface VerdictFile {
  /** One for each operation, with its place in the file, such as `Line 3`. */
  readonly verdicts: readonly (OperationVerdict & { readonly place: string })[]
  /** How many have the outcome `unknown`. */
  readonly undecided: number
}

/** Reads JSON lines, or one JSON array. If any verdict is wrong it throws a `ConfigError` that names them. */
export function parseVerdicts(bytes: Buffer): VerdictFile {
  if (!isUtf8(bytes) || bytes.includes(0)) throw new ConfigError('The verdicts are not UTF-8 text. Save them as UTF-8.')
  const byHash = new Map<string, VerdictFile['verdicts'][number]>()
  const problems: string[] = []
  let undecided = 0
  for (const [place, value] of valuesIn(bytes.toString())) {
    const { data: verdict, error } = LINE.safeParse(value)
    const earlier = verdict && byHash.get(verdict.hash)
    if (error) problems.push(`${place}: ${value === undefined ? NOT_JSON : printable(problemsOf(error))}.`)
    else if (!verdict) undecided++
    else if (!earlier) byHash.set(verdict.hash, { ...verdict, place })
    else if (!isDeepStrictEqual(earlier, { ...verdict, place: earlier.place })) {
      problems.push(`${place}: ${earlier.place.toLowerCase()} has another verdict on the same operation.`)
    }
  }
  if (problems.length === 0) return { verdicts: [...byHash.values()], undecided }
  const more = problems.length > SHOWN_PROBLEMS ? [`And ${problems.length - SHOWN_PROBLEMS} more.`] : []
  const heading = 'Nothing was changed, because some verdicts cannot be read.'
  throw new ConfigError([heading, ...problems.slice(0, SHOWN_PROBLEMS), ...more].join('\n'))
}

/** A line that is not JSON has the value `undefined`. */
function valuesIn(text: string): (readonly [place: string, value: unknown])[] {
  // Trimming also takes off a byte order mark, which JSON does not allow.
  const whole = parseJson(text.trim())
  if (Array.isArray(whole)) return whole.map((value, index) => [`Item ${index + 1}`, value])
  return text
    .split(/\r\n|[\r\n]/)
    .flatMap((line, index) => (line.trim() ? [[`Line ${index + 1}`, parseJson(line.trim())] as const] : []))
}
