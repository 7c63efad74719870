import { WarnOnce } from '../base/async/background.js'
import type { OperationEvent } from '../engine/context.js'
import { type AuditEntry, AuditStream, nameHash } from './audit.js'

/** A reconciler that fails for each operation in its own words is still reported only this often. */
const WARN_EVERY_MS = 60_000

type Reconciled = Extract<OperationEvent, { kind: 'reconciled' }>

/** Records how doubts end. Like an operator's actions, that is always audited, whether or not an audit file is set. */
export class Settlements {
  readonly #path: string
  readonly #warn: (message: string) => void
  readonly #failing = new Map<string, { readonly warning: WarnOnce; readonly at: number }>()
  #audit: Promise<AuditStream | undefined> | undefined

  /** The file at `path` is opened with the first line. If it cannot be, `warn` takes the lines. */
  constructor(path: string, warn: (message: string) => void) {
    this.#path = path
    this.#warn = warn
  }

  observe(event: OperationEvent): void {
    if (event.kind === 'reconciled') this.#reconciled(event)
    else this.#expired(event)
  }

  async close(): Promise<void> {
    await (await this.#audit)?.close()
  }

  #reconciled({ attempt, verdict, cause }: Reconciled): void {
    const { route } = attempt.policy
    this.#write({ event: 'reconciled', verdict }, attempt)
    const last = this.#failing.get(route)
    const now = performance.now()
    if (verdict !== 'failed') last?.warning.withdraw()
    if (verdict !== 'failed' || (last && now - last.at < WARN_EVERY_MS)) return
    const warning =
      last?.warning ?? new WarnOnce(this.#warn, `The reconciler of route ${route} failed, so its doubts stay`)
    warning.raise(cause)
    this.#failing.set(route, { warning, at: now })
  }

  #expired({ attempt }: OperationEvent): void {
    this.#write({ event: 'doubt-expired' }, attempt)
    this.#warn(`Nobody settled operation ${attempt.hash} of route ${attempt.policy.route}. Its key is new again.`)
  }

  #write(what: AuditEntry, { hash, tenant, policy }: OperationEvent['attempt']): void {
    const entry = { ...what, route: policy.route, tenant_hash: nameHash(tenant), operation: hash }
    this.#audit ??= AuditStream.open(this.#path, this.#warn).catch(() => undefined)
    void this.#audit.then((audit) => (audit ? audit.write(entry) : this.#warn(JSON.stringify(entry))))
  }
}
