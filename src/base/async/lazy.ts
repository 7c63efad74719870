/** Runs `open` at the first call, and gives that result to every later one. After a failure the next call tries again. */
export function lazy<Value>(open: () => Promise<Value>): () => Promise<Value> {
  let opening: Promise<Value> | undefined
  return (): Promise<Value> => {
    opening ??= open().catch((error: unknown) => {
      opening = undefined
      throw error
    })
    return opening
  }
}
