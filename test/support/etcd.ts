import { findBinary, freePort, scratchDir, startProcess, until } from './processes.js'

export const etcdBinary = findBinary('etcd')

const local = (port: number) => `http://127.0.0.1:${port}`

async function member(port: number, peerPort: number, peerPorts: number[], flags: string[], alsoOn: string[] = []) {
  const args = [
    `--name=m${peerPort}`,
    `--data-dir=${scratchDir()}`,
    `--listen-client-urls=${[local(port), ...alsoOn].join(',')}`,
    `--advertise-client-urls=${local(port)}`,
    `--listen-peer-urls=${local(peerPort)}`,
    `--initial-advertise-peer-urls=${local(peerPort)}`,
    `--initial-cluster=${peerPorts.map((peer) => `m${peer}=${local(peer)}`).join(',')}`,
    '--logger=zap',
    '--log-level=error',
    ...flags,
  ]
  /** Calls the JSON gateway, such as `call('kv/range', { key })`. */
  async function call(path: string, body = {}, headers = {}) {
    const request = { method: 'POST', body: JSON.stringify(body), headers, signal: AbortSignal.timeout(10_000) }
    const response = await fetch(`${local(port)}/v3/${path}`, request)
    if (!response.ok) throw new Error(`${path}: ${await response.text()}`)
    return response.json()
  }
  async function serve() {
    const started = startProcess(etcdBinary as string, args)
    await until('etcd', async () => (await call('maintenance/status')).leader).catch((cause) => {
      throw new Error(`etcd did not start:\n${started.output()}`, { cause })
    })
    return started
  }
  let server = await serve()
  return {
    url: `etcd://127.0.0.1:${port}`,
    port,
    call,
    pid: () => server.child.pid as number,
    stop: (signal: NodeJS.Signals = 'SIGKILL') => server.stop(signal),
    /** Starts it again after `stop`, on the same port and data. */
    async start() {
      server = await serve()
    },
  }
}

/** A cluster of one. `flags` are added to etcd's command line, and it also serves the URLs in `alsoOn`. */
export async function startEtcd(flags: string[] = [], alsoOn: string[] = []) {
  const peerPort = await freePort()
  return member(await freePort(), peerPort, [peerPort], flags, alsoOn)
}

export async function startEtcdCluster(size = 3) {
  const peerPorts = await Promise.all(Array.from({ length: size }, freePort))
  const members = await Promise.all(peerPorts.map(async (peer) => member(await freePort(), peer, peerPorts, [])))
  return {
    url: `etcd://${members.map(({ port }) => `127.0.0.1:${port}`).join(',')}`,
    members,
    stop: () => Promise.all(members.map((one) => one.stop())),
  }
}
