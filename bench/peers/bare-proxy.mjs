// The least that a Node proxy can do: node:http and undici's dispatch, with no idempotency.
import { createServer } from 'node:http'
import { Pool } from 'undici'

const [port, upstream] = process.argv.slice(2)
const pool = new Pool(upstream)

createServer((request, response) => {
  const chunks = []
  request.on('data', (chunk) => chunks.push(chunk))
  request.on('end', () => {
    const body = chunks.length === 1 ? chunks[0] : Buffer.concat(chunks)
    pool.dispatch(
      { method: request.method, path: request.url, headers: request.headers, body },
      {
        onRequestStart() {},
        onResponseStart: (_, status, headers) => response.writeHead(status, headers),
        onResponseData: (_, chunk) => response.write(chunk),
        onResponseEnd: () => response.end(),
        onResponseError: () => response.destroy(),
      },
    )
  })
}).listen(Number(port), '127.0.0.1')
