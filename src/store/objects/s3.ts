import {
  DeleteObjectCommand,
  GetObjectCommand,
  NoSuchKey,
  PutObjectCommand,
  paginateListObjectsV2,
  S3Client,
  S3ServiceException,
} from '@aws-sdk/client-s3'
import { bufferOf } from '../../base/bytes.js'
import { groupsOf } from '../../base/groups.js'
import { messageOf } from '../../errors.js'
import type { Bucket } from './location.js'
import { type Objects, UnreachableError } from './objects.js'

/** Objects are deleted singly: services that imitate S3 disagree on the checksum of a bulk delete, or lack one. */
const DELETES_AT_ONCE = 16

interface Limit {
  readonly abortSignal: AbortSignal
}

/** Amazon answers 204 to the delete of a missing object. Google Cloud Storage and some others answer 404. */
function unlessAlreadyGone(error: unknown): void {
  const notFound = error instanceof S3ServiceException && error.$metadata.httpStatusCode === 404
  if (!notFound || error.name === 'NoSuchBucket') throw error
}

/** Objects in an S3 bucket, or in a service that speaks its protocol. */
export class S3Objects implements Objects {
  readonly #client: S3Client
  readonly #bucket: string
  readonly #prefix: string
  readonly #timeoutMs: number

  constructor({ bucket, prefix, region, endpoint, credentials }: Bucket, timeoutMs: number) {
    this.#bucket = bucket
    this.#prefix = prefix
    this.#timeoutMs = timeoutMs
    const { AWS_REGION, AWS_DEFAULT_REGION } = process.env
    this.#client = new S3Client({
      // Other services have no host name per bucket. With no region, the SDK would ask EC2's metadata service for one.
      ...(endpoint && { endpoint, forcePathStyle: true, region: AWS_REGION || AWS_DEFAULT_REGION || 'us-east-1' }),
      ...(region && { region }),
      ...(credentials && { credentials: { ...credentials } }),
      // What is stored carries its own checksum, and not every service takes the SDK's.
      requestChecksumCalculation: 'WHEN_REQUIRED',
      responseChecksumValidation: 'WHEN_REQUIRED',
    })
  }

  async put(name: string, bytes: Buffer): Promise<void> {
    await this.#call((limit) => this.#client.send(new PutObjectCommand({ ...this.#at(name), Body: bytes }), limit))
  }

  get(name: string): Promise<Buffer | undefined> {
    return this.#call(async (limit) => {
      try {
        const { Body } = await this.#client.send(new GetObjectCommand(this.#at(name)), limit)
        return bufferOf((await Body?.transformToByteArray()) ?? new Uint8Array())
      } catch (error) {
        // A missing bucket is a 404 too, and must not pass for a missing object.
        if (error instanceof NoSuchKey) return undefined
        throw error
      }
    })
  }

  list(group: string): Promise<string[]> {
    const query = { Bucket: this.#bucket, Prefix: `${this.#prefix}${group}/` }
    return this.#call(async (limit) => {
      const names: string[] = []
      for await (const page of paginateListObjectsV2({ client: this.#client }, query, limit)) {
        for (const { Key = '' } of page.Contents ?? []) names.push(Key.slice(this.#prefix.length))
      }
      return names
    })
  }

  async remove(names: readonly string[]): Promise<void> {
    const removeOne = (name: string): Promise<unknown> =>
      this.#call((limit) => this.#client.send(new DeleteObjectCommand(this.#at(name)), limit).catch(unlessAlreadyGone))
    for (const some of groupsOf(names, DELETES_AT_ONCE)) await Promise.all(some.map(removeOne))
  }

  #at(name: string): { Bucket: string; Key: string } {
    return { Bucket: this.#bucket, Key: this.#prefix + name }
  }

  /** One deadline covers the SDK's own retries and the whole body. */
  async #call<Result>(request: (limit: Limit) => Promise<Result>): Promise<Result> {
    const abortSignal = AbortSignal.timeout(this.#timeoutMs)
    try {
      return await request({ abortSignal })
    } catch (cause) {
      const where = `S3 bucket ${this.#bucket}`
      if (abortSignal.aborted) throw new UnreachableError(`${where} did not answer within ${this.#timeoutMs} ms`)
      const answered = cause instanceof S3ServiceException
      const passing = answered ? (cause.$metadata.httpStatusCode ?? 0) >= 500 : 'code' in Object(cause)
      const message = `${where}: ${answered ? `${cause.name}: ` : ''}${messageOf(cause)}`
      throw passing ? new UnreachableError(message, { cause }) : new Error(message, { cause })
    }
  }
}
