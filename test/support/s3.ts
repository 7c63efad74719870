import { rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import {
  CreateBucketCommand,
  DeleteObjectCommand,
  PutObjectCommand,
  paginateListObjectsV2,
  S3Client,
} from '@aws-sdk/client-s3'
import { findBinary, freePort, scratchDir, startProcess, TOOLS, until } from './processes.js'

export const weedBinary = findBinary('weed', join(TOOLS, 'seaweedfs', 'bin'))

const PARTS = ['master', 'volume', 'filer', 's3']
const BUCKET = 'onceward'
const credentials = { accessKeyId: 'test-key', secretAccessKey: 'test/secret+1' }

/** SeaweedFS with every port on loopback and no telemetry. Its URLs name the credentials and the region. */
export async function startS3() {
  const dir = scratchDir()
  const identity = { accessKey: credentials.accessKeyId, secretKey: credentials.secretAccessKey }
  const actions = ['Admin', 'Read', 'Write', 'List']
  writeFileSync(
    join(dir, 's3.json'),
    JSON.stringify({ identities: [{ name: 'test', credentials: [identity], actions }] }),
  )
  const ports: Record<string, number> = {}
  for (const part of PARTS) {
    ports[`${part}.port`] = await freePort()
    ports[`${part}.port.grpc`] = await freePort()
  }
  const flags = {
    ...ports,
    dir,
    ip: '127.0.0.1',
    'ip.bind': '127.0.0.1',
    s3: true,
    's3.config': join(dir, 's3.json'),
    's3.port.iceberg': 0,
    's3.localSocket': join(dir, 's3.sock'),
    'filer.localSocket': join(dir, 'filer.sock'),
    'master.telemetry': false,
    'master.volumeSizeLimitMB': 512,
    'volume.max': 32,
    'volume.minFreeSpace': '10MiB',
  }
  const args = Object.entries(flags).map(([name, value]) => `-${name}=${value}`)
  const server = startProcess(weedBinary, ['server', ...args], { cwd: dir })
  const endpoint = `http://127.0.0.1:${ports['s3.port']}`
  const client = new S3Client({ endpoint, region: 'us-east-1', forcePathStyle: true, credentials, maxAttempts: 1 })
  const put = (Key: string, Body: Buffer) => client.send(new PutObjectCommand({ Bucket: BUCKET, Key, Body }))
  await until('SeaweedFS to make a bucket', () => client.send(new CreateBucketCommand({ Bucket: BUCKET })), 90_000)
  await until('SeaweedFS to take an object', () => put('ready', Buffer.from('ready')), 90_000)

  return {
    /** Also removes the sockets that SeaweedFS keeps in /tmp whatever its flags say. */
    async stop() {
      await server.stop('SIGKILL')
      for (const part of PARTS)
        rmSync(`/tmp/seaweedfs-${part}-grpc-${ports[`${part}.port.grpc`]}.sock`, { force: true })
    },
    port: ports['s3.port'],
    url: (prefix: string, { bucket = BUCKET, secret = credentials.secretAccessKey, via = endpoint } = {}) =>
      `s3://${credentials.accessKeyId}:${secret}@${bucket}/${prefix}?region=us-east-1&endpoint=${via}`,
    put,
    remove: (Key: string) => client.send(new DeleteObjectCommand({ Bucket: BUCKET, Key })),
    async keys(Prefix: string) {
      const keys: string[] = []
      for await (const page of paginateListObjectsV2({ client }, { Bucket: BUCKET, Prefix })) {
        keys.push(...(page.Contents ?? []).map(({ Key }) => Key))
      }
      return keys
    },
  }
}
