/** Keeps `concurrency` calls going for `seconds`, and gives calls a second. */
export async function drive(seconds, concurrency, call) {
  const start = performance.now()
  let calls = 0
  const loop = async () => {
    while (performance.now() - start < seconds * 1000) await call(calls++)
  }
  await Promise.all(Array.from({ length: concurrency }, loop))
  return (calls / (performance.now() - start)) * 1000
}

export function finish(result) {
  process.stdout.write(JSON.stringify(result), () => process.exit())
}

/** Times the jobs that the benchmark asks for. A job is prepared anew each time, and gives the call to repeat. */
export function obey(jobs) {
  process.on('message', async ({ job, atOnce, seconds }) =>
    process.send(await drive(seconds, atOnce, await jobs[job]())),
  )
  process.send('ready')
}
