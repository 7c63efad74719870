export async function demo(): Promise<void> {
  throw new Error('not built yet')
}
