import { isIP } from 'node:net'
import { Command, Redis, ReplyError } from 'ioredis'
import { type Address, formatAddress } from '../../../base/address.js'
import { systemClock } from '../../../base/async/clock.js'
import { ConfigError, messageOf } from '../../../errors.js'
import { Deadlines, type Timed } from '../../deadlines.js'
import { tlsRemedy } from '../../url.js'
import type { Login } from '../url.js'

/** The server answered with an error. `code` is its first word. */
export class ErrorReply extends Error {
  readonly code: string

  constructor(server: string, reply: string) {
    // An unknown command is echoed with its arguments, which may hold a password.
    super(`Redis at ${server} answered: ${reply.split(', with args')[0]}`)
    this.code = reply.split(' ', 1)[0] as string
  }
}

/**
 * One socket, for its whole life: it never reconnects, queues offline or resends. So a command is sent at most once,
 * and a WAIT always follows the writes that it confirms. A late answer ends the connection.
 */
export class Connection {
  readonly server: string
  /** Why the connection ended, once it has. */
  ended: Error | undefined
  /** Whether it ended because the server stopped answering. */
  silent = false
  readonly #redis: Redis
  readonly #login: Login
  readonly #timeoutMs: number
  readonly #underWay = new Deadlines<Timed>(systemClock, () => {
    this.silent ||= !this.ended
    this.end(`no answer within ${this.#timeoutMs} ms`)
  })

  constructor(address: Address, login: Login, timeoutMs: number) {
    this.server = formatAddress(address)
    this.#login = login
    this.#timeoutMs = timeoutMs
    const servername = login.tls?.servername ?? (isIP(address.host) ? undefined : address.host)
    this.#redis = new Redis({
      ...address,
      ...(login.tls && { tls: { ...login.tls, servername } }),
      protocol: 2,
      lazyConnect: true,
      retryStrategy: null,
      enableOfflineQueue: false,
      autoResendUnfulfilledCommands: false,
      enableReadyCheck: false,
      disableClientInfo: true,
      maintNotifications: 'disabled',
      connectTimeout: 0,
      disconnectTimeout: 0,
    })
    this.#redis.on('error', (error) => this.end(messageOf(error)))
    this.#redis.on('end', () => this.end('the connection was closed'))
  }

  /** Logs in here, because the driver goes on in database 0 when SELECT fails. */
  async open(): Promise<void> {
    const { username, password, db } = this.#login
    try {
      await this.#watch(this.#redis.connect())
      if (username || password) await this.send('auth', [...(username ? [username] : []), password ?? ''])
      if (db > 0) await this.send('select', [`${db}`])
      await this.send('ping', [])
    } catch (error) {
      this.end(messageOf(error))
      if (!(error instanceof ErrorReply) || !/AUTH|WRONGPASS|NOPERM|DB index|SELECT/i.test(error.message)) throw error
      throw new ConfigError(`${error.message} (check the user, password and database in the store URL)`)
    }
  }

  /** Strings in the reply are Buffers. */
  send(name: string, args: readonly string[]): Promise<unknown> {
    return this.submit(new Command(name, args as string[]))
  }

  submit(command: Command): Promise<unknown> {
    if (this.ended) return Promise.reject(this.ended)
    return this.#watch(this.#redis.sendCommand(command) as Promise<unknown>)
  }

  /** Makes the commands of this tick leave in one write. */
  cork(): void {
    const { stream } = this.#redis
    if (stream.writableCorked) return
    stream.cork()
    process.nextTick(() => stream.uncork())
  }

  end(why: string): void {
    if (this.ended) return
    const remedy = tlsRemedy(why)
    this.ended = new Error(`Redis at ${this.server} is not reachable: ${why}${remedy ? `. ${remedy}` : ''}`)
    if (this.#redis.status !== 'end') this.#redis.disconnect()
  }

  async #watch(answer: Promise<unknown>): Promise<unknown> {
    const call = { deadline: systemClock.monotonic() + this.#timeoutMs }
    this.#underWay.add(call)
    try {
      return await answer
    } catch (error) {
      // The driver's own errors carry the command's arguments, and so must not reach a log.
      if (error instanceof ReplyError) throw new ErrorReply(this.server, messageOf(error))
      this.end('the connection was closed')
      throw this.ended
    } finally {
      this.#underWay.delete(call)
    }
  }
}
