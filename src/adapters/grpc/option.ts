import { type DescMethod, getOption } from '@bufbuild/protobuf'
import { requires_idempotency_key } from './onceward/v1/idempotency_pb.js'

/** Cached, because each read of an option decodes it anew. */
const marks = new WeakMap<DescMethod, boolean>()

export function requiresKey(method: DescMethod): boolean {
  if (!marks.has(method)) marks.set(method, getOption(method, requires_idempotency_key))
  return marks.get(method) === true
}
