const UTF8 = new TextDecoder()

/** `undefined` for text that is not JSON. The parser's own error is dropped, since it quotes text that may be secret. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text)
  } catch {
    return undefined
  }
}

/** As `parseJson`, for UTF-8 that may start with a byte order mark. */
export function parseJsonBytes(bytes: Uint8Array): unknown {
  return parseJson(UTF8.decode(bytes))
}

/** Whether a value is what JSON calls an object: not null, and not an array. */
export function isObject(value: unknown): value is Readonly<Record<string, unknown>> {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}
