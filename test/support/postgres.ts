import { chownSync, existsSync, readdirSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import pg from 'pg'
import { findBinary, freePort, scratchDir, startProcess, until } from './processes.js'

const DEBIAN = '/usr/lib/postgresql'
const installed = existsSync(DEBIAN) ? readdirSync(DEBIAN).map((version) => join(DEBIAN, version, 'bin')) : []
export const postgresBinary = findBinary('postgres', ...installed.reverse())
export const findPgbouncer = () => findBinary('pgbouncer')

const USER = 'onceward'
export const POSTGRES_PASSWORD = 'pg-s3cret'
const urlOf = (port: number, database = 'postgres') =>
  `postgres://${USER}:${POSTGRES_PASSWORD}@127.0.0.1:${port}/${database}`

/** Postgres and PgBouncer refuse to run as root, so root runs them as `nobody`. */
function serverHome() {
  const cwd = scratchDir()
  if (process.getuid?.() !== 0) return { cwd }
  const nobody = 65534
  chownSync(cwd, nobody, nobody)
  return { cwd, uid: nobody, gid: nobody }
}

/** Runs SQL on a connection of its own, and gives the rows of the last statement. */
export async function sql(url: string, text: string, values?: unknown[]) {
  const client = new pg.Client(url).on('error', () => {})
  try {
    await client.connect()
    return [await client.query(text, values)].flat().at(-1)?.rows ?? []
  } finally {
    await client.end()
  }
}

async function serve(command: string, args: string[], home: object, url: string) {
  const server = startProcess(command, args, home)
  await until(command, () => sql(url, 'select 1')).catch((cause) => {
    throw new Error(`${command} did not start:\n${server.output()}`, { cause })
  })
  return server
}

/** A new cluster with default durability. `settings` are server settings, such as `{ fsync: 'off' }`. */
export async function startPostgres(settings: Record<string, string> = {}) {
  const home = serverHome()
  const data = join(home.cwd, 'data')
  const passwordFile = join(home.cwd, 'password')
  writeFileSync(passwordFile, POSTGRES_PASSWORD, { mode: 0o644 })
  const init = ['-D', data, '-U', USER, '--pwfile', passwordFile, '-A', 'scram-sha-256', '-E', 'UTF8', '--no-locale']
  const made = await startProcess(join(dirname(postgresBinary as string), 'initdb'), [...init, '-N'], home).exited
  if (made.code !== 0) throw new Error(`initdb failed:\n${made.stderr}`)

  const port = await freePort()
  const url = urlOf(port)
  const all = { port, listen_addresses: '127.0.0.1', unix_socket_directories: '', ...settings }
  const args = ['-D', data, ...Object.entries(all).flatMap(([name, value]) => ['-c', `${name}=${value}`])]
  let server = await serve(postgresBinary as string, args, home, url)
  let databases = 0
  return {
    url,
    port,
    pid: () => server.child.pid as number,
    output: () => server.output(),
    /** SIGQUIT stops it as a crash would: what is not in the write-ahead log yet is lost. */
    stop: (signal: NodeJS.Signals = 'SIGQUIT') => server.stop(signal),
    /** Starts it again after `stop`, on the same port and data. */
    async start() {
      server = await serve(postgresBinary as string, args, home, url)
    },
    /** The URL of a new, empty database. */
    async createDatabase() {
      const name = `db${++databases}`
      await sql(url, `create database ${name}`)
      return urlOf(port, name)
    },
  }
}

/** PgBouncer in transaction mode, handing each transaction to another server connection. */
export async function startPgbouncer(postgresUrl: string) {
  const target = new URL(postgresUrl)
  const home = serverHome()
  const port = await freePort()
  const config = `[databases]
* = host=127.0.0.1 port=${target.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
max_client_conn = 500
`
  writeFileSync(join(home.cwd, 'pgbouncer.ini'), config, { mode: 0o644 })
  writeFileSync(join(home.cwd, 'users.txt'), `"${USER}" "${POSTGRES_PASSWORD}"\n`, { mode: 0o644 })
  const url = urlOf(port, target.pathname.slice(1))
  const server = await serve(findPgbouncer() as string, ['pgbouncer.ini'], home, url)
  return { url, port, stop: () => server.stop('SIGKILL') }
}
