import { hash } from 'node:crypto'

/** The due list that holds operations which are running or in doubt. Those that are due are in doubt. */
export const UNSETTLED_LIST = 'unsettled'
export const OPERATION_PREFIX = 'o:'
export const DIGEST_LENGTH = 22

/** Names an operation. Each field is length-prefixed, so that no two identities share an encoding. */
export function operationHash(namespace: string, tenant: string, route: string, key: string): string {
  const scope = `${namespace.length}:${namespace}${tenant.length}:${tenant}${route.length}:${route}`
  return hash('sha256', scope + hash('sha256', key))
}

export function isOperationHash(text: string): boolean {
  return /^[0-9a-f]{64}$/.test(text)
}

export function recordId(operation: string): string {
  return OPERATION_PREFIX + operation
}

/** 132 bits of SHA-256: enough to compare by, at half the stored size. */
export function digest(data: string | Buffer): string {
  return hash('sha256', data, 'base64url').slice(0, DIGEST_LENGTH)
}

/** Salted with the raw key, which is never stored, so that a stolen store cannot be used to guess credentials. */
export function callerDigest(key: string, credentials: string): string {
  return digest(`${key.length}:${key}${credentials}`)
}
