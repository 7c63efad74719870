import { Format } from '../store/format.js'
import type { Codec } from './pack.js'
import type { Binding, Body, DoubtReason, OperationRecord, Progress } from './record.js'

// Fields are stored by position: names would be a tenth of a typical record.
type StoredBinding = [
  owner: string,
  route: string,
  tenant: string,
  schemaVersion: string,
  caller: string,
  fingerprint: string,
  startedAt: number,
  ttlMs: number,
  graceMs: number,
  flags: number,
]

type StoredBody = Codec | 'segments' | Extract<Body, { kind: 'unavailable' }>['reason']

type Stored =
  | ['r', StoredBinding, leaseMs: number, progress: Progress | null]
  | ['d', StoredBinding, reason: DoubtReason]
  | ['f', StoredBinding]
  | [
      'c',
      StoredBinding,
      status: number,
      headers: readonly string[],
      bytes: number,
      sha256: string,
      gatewayBuild: string,
      at: number,
      timeZone: string,
      body: StoredBody,
    ]

const FENCED = 1
const REDACTED = 2
const FORMAT = new Format<Stored>('The operation record', 1)

export function encodeRecord(record: OperationRecord): Buffer {
  const binding = storeBinding(record.binding)
  switch (record.state) {
    case 'running':
      return FORMAT.encode(['r', binding, record.leaseMs, record.progress ?? null])
    case 'in-doubt':
      return FORMAT.encode(['d', binding, record.reason])
    case 'released':
      return FORMAT.encode(['f', binding])
    case 'completed': {
      const { status, headers, bytes, sha256, gatewayBuild, at, timeZone = '', body } = record.envelope
      const where = body.kind === 'inline' ? body.codec : body.kind === 'segments' ? body.kind : body.reason
      return FORMAT.encode(
        ['c', binding, status, headers, bytes, sha256, gatewayBuild, at, timeZone, where],
        body.kind === 'inline' ? body.data : undefined,
      )
    }
  }
}

/** Throws a `FormatError` for a record that is damaged or newer than this build. */
export function decodeRecord(value: Buffer): OperationRecord {
  const { fields, payload } = FORMAT.decode(value)
  const binding = loadBinding(fields[1])
  switch (fields[0]) {
    case 'r':
      return { state: 'running', binding, leaseMs: fields[2], progress: fields[3] ?? undefined }
    case 'd':
      return { state: 'in-doubt', binding, reason: fields[2] }
    case 'f':
      return { state: 'released', binding }
    case 'c': {
      const [, , status, headers, bytes, sha256, gatewayBuild, at, timeZone, where] = fields
      const body = loadBody(where, payload)
      const envelope = { status, headers, bytes, sha256, gatewayBuild, at, timeZone: timeZone || undefined, body }
      return { state: 'completed', binding, envelope }
    }
  }
}

function storeBinding(binding: Binding): StoredBinding {
  const { owner, route, tenant, schemaVersion, caller, fingerprint, startedAt, ttlMs, graceMs } = binding
  const flags = (binding.fenced ? FENCED : 0) | (binding.redacted ? REDACTED : 0)
  return [owner, route, tenant, schemaVersion, caller, fingerprint, startedAt, ttlMs, graceMs, flags]
}

function loadBinding(stored: StoredBinding): Binding {
  const [owner, route, tenant, schemaVersion, caller, fingerprint, startedAt, ttlMs, graceMs, flags] = stored
  const fenced = (flags & FENCED) !== 0
  const redacted = (flags & REDACTED) !== 0
  return { owner, route, tenant, schemaVersion, caller, fingerprint, startedAt, ttlMs, graceMs, fenced, redacted }
}

function loadBody(where: StoredBody, data: Buffer): Body {
  if (where === 'raw' || where === 'brotli') return { kind: 'inline', codec: where, data }
  return where === 'segments' ? { kind: where } : { kind: 'unavailable', reason: where }
}
