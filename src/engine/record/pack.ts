import { promisify } from 'node:util'
import { brotliCompress, brotliDecompress, constants } from 'node:zlib'
import { codecs } from '../../base/async/queue.js'
import { FormatError } from '../../errors.js'

/** The most uncompressed bytes in one stored value. A longer answer is cut into segments of this size. */
export const SEGMENT_BYTES = 1024 * 1024
/** Below this, compression costs more than the rest of the request and saves a few hundred bytes. */
const MIN_COMPRESS_BYTES = 2048
const QUALITY = 2
const CHUNK_BYTES = 64 * 1024

export type Codec = 'raw' | 'brotli'

export interface Packed {
  readonly codec: Codec
  readonly data: Buffer
}

const compress = promisify(brotliCompress)
const decompress = promisify(brotliDecompress)

/** Compresses for storage where it pays. Small bodies come back at once, without a promise. */
export function pack(bytes: Buffer): Packed | Promise<Packed> {
  if (bytes.length < MIN_COMPRESS_BYTES) return { codec: 'raw', data: bytes }
  const params = {
    [constants.BROTLI_PARAM_QUALITY]: QUALITY,
    [constants.BROTLI_PARAM_SIZE_HINT]: bytes.length,
    [constants.BROTLI_PARAM_LGWIN]: Math.ceil(Math.log2(bytes.length)),
  }
  return codecs
    .run(() => compress(bytes, { params, chunkSize: Math.min(bytes.length >> 1, CHUNK_BYTES) }))
    .then(
      (data): Packed => (data.length < bytes.length * 0.9 ? { codec: 'brotli', data } : { codec: 'raw', data: bytes }),
    )
}

export async function unpack({ codec, data }: Packed): Promise<Buffer> {
  if (codec === 'raw') return data
  try {
    return await codecs.run(() => decompress(data, { maxOutputLength: SEGMENT_BYTES, chunkSize: CHUNK_BYTES }))
  } catch (cause) {
    throw new FormatError('The stored answer is damaged: it does not decompress.', { cause })
  }
}
