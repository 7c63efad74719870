import { hash } from 'node:crypto'
import { type FileHandle, mkdir, open } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { SingleFlight } from '../base/async/background.js'
import type { RuntimeConfig } from '../config/schema.js'
import { messageOf } from '../errors.js'
import type { Address } from '../inbox/sessions/session.js'
import { resolvePath } from '../settings/paths.js'

const AUDIT_VERSION = 1
const WRITE_EVERY_MS = 100
/** Lines that wait for a slow or full disk: several seconds of the busiest traffic. */
const MAX_WAITING_LINES = 200_000

/** Hashes, ids and words from fixed lists. Never a key, a credential, a body or a name that a client chose. */
export type AuditEntry = { readonly event: string } & Readonly<Record<string, string | number | undefined>>

/** Stands for a tenant or a session where its name may not go. */
export function nameHash(name: string): string {
  return hash('sha256', name).slice(0, 16)
}

export function sessionHashes({ tenant, sessionKey }: Address): { tenant_hash: string; session_hash: string } {
  return { tenant_hash: nameHash(tenant), session_hash: nameHash(sessionKey) }
}

export function auditPath({ telemetry, gateway, base_dir }: RuntimeConfig): string {
  return telemetry.audit_file ? resolvePath(base_dir, telemetry.audit_file) : join(gateway.data_dir, 'audit.jsonl')
}

/** Who takes an operator's action. */
export interface Actor {
  readonly config: RuntimeConfig
  readonly via: 'cli' | 'console' | 'library' | 'tool'
  /** Takes the line when no audit file is set and the data folder is read-only, as it is in many apps' containers. */
  readonly auditFallback?: ((line: string) => void) | undefined
}

/** An operator's action, with what its audit line says of it. The work may add to `entry` what it finds out. */
export interface AuditedAction<Result> {
  readonly entry: { readonly action: string } & Omit<AuditEntry, 'event'>
  readonly work: () => Promise<Result>
}

/** Runs an operator's action, and records how it ended. An action that cannot be recorded is not begun. */
export async function audited<Result>(
  actor: Actor,
  entry: AuditedAction<Result>['entry'],
  work: () => Promise<Result>,
): Promise<Result> {
  const [result] = await auditedEach(actor, [{ entry, work }])
  if (result?.status !== 'fulfilled') throw result?.reason
  return result.value
}

/** As `audited`, for actions that run together. Their lines are appended in one write. */
export async function auditedEach<Result>(
  { config, via, auditFallback }: Actor,
  actions: readonly AuditedAction<Result>[],
): Promise<PromiseSettledResult<Result>[]> {
  const file = await openAudit(auditPath(config)).catch((error: unknown) => {
    if (!auditFallback || config.telemetry.audit_file) throw error
  })
  const results = await Promise.allSettled(actions.map(async ({ work }) => work()))
  const uid = via === 'console' ? undefined : process.getuid?.()
  const lines = actions.map(({ entry }, index) =>
    lineOf({
      event: 'operator',
      via,
      ...entry,
      uid,
      result: results[index]?.status === 'fulfilled' ? 'done' : 'failed',
    }),
  )
  if (file) await append(file, lines.join(''))
  else for (const line of lines) auditFallback?.(line.trimEnd())
  return results
}

/** Appends JSON lines in batches. The file is opened for each batch, so it can be rotated with no signal. */
export class AuditStream {
  readonly #path: string
  readonly #warn: (message: string) => void
  readonly #timer = setInterval(() => this.#flush(), WRITE_EVERY_MS).unref()
  readonly #lines: string[] = []
  #dropped = 0
  readonly #writing = new SingleFlight()

  private constructor(path: string, warn: (message: string) => void) {
    this.#path = path
    this.#warn = warn
  }

  static async open(path: string, warn: (message: string) => void): Promise<AuditStream> {
    await (await openAudit(path)).close()
    return new AuditStream(path, warn)
  }

  write(entry: AuditEntry): void {
    if (this.#lines.length < MAX_WAITING_LINES) this.#lines.push(lineOf(entry))
    else this.#dropped++
  }

  async close(): Promise<void> {
    clearInterval(this.#timer)
    await this.#writing.current
    await this.#flush()
  }

  #flush(): Promise<void> {
    return this.#writing.run(() => this.#writeOut().catch((error: unknown) => this.#warn(messageOf(error))))
  }

  async #writeOut(): Promise<void> {
    if (this.#lines.length === 0) return
    const file = await openAudit(this.#path)
    const count = this.#lines.length
    await append(file, this.#lines.join(''))
    this.#lines.splice(0, count)
    // A reader of the stream must be able to tell that it has a gap.
    if (this.#dropped > 0) this.#lines.push(lineOf({ event: 'gap', lines: this.#dropped }))
    this.#dropped = 0
  }
}

function lineOf(entry: AuditEntry): string {
  return `${JSON.stringify({ v: AUDIT_VERSION, at: new Date().toISOString(), ...entry })}\n`
}

async function openAudit(path: string): Promise<FileHandle> {
  try {
    await mkdir(dirname(path), { recursive: true, mode: 0o700 })
    return await open(path, 'a', 0o600)
  } catch (cause) {
    throw new Error(`The audit file cannot be written: ${messageOf(cause)}. Set telemetry.audit_file.`, { cause })
  }
}

/** In one write, so that the lines of several processes do not mix. */
async function append(file: FileHandle, text: string): Promise<void> {
  const { bytesWritten } = await file.write(text).finally(() => file.close())
  if (bytesWritten < Buffer.byteLength(text))
    throw new Error('The audit file took only part of a write. Is its disk full?')
}
