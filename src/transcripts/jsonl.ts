import { createReadStream } from 'node:fs'
import { basename } from 'node:path'
import type { Analysis } from './analysis.js'
import { Conversation } from './conversation.js'

/** Room for a message with a photo in it. A longer line is reported and skipped, so that memory stays bounded. */
export const MAX_RECORD_BYTES = 16 * 1024 * 1024
export const TOO_LONG = `It is over the limit of ${MAX_RECORD_BYTES} bytes.`
const NEWLINE = 10

/** Reads one session from a JSONL file, as OpenClaw wrote them up to 2026.7.1. */
export async function readJsonl(path: string, analysis: Analysis, onProgress: (bytes: number) => void): Promise<void> {
  const conversation = new Conversation(analysis, basename(path).replace(/\.jsonl.*$/i, ''))
  let pieces: Buffer[] = []
  let bytes = 0
  let line = 0
  let lost = false
  let understood = false
  const endLine = (): void => {
    const where = `${path}:${++line}`
    // Trimming also takes off a byte order mark and a carriage return.
    const text = Buffer.concat(pieces).toString().trim()
    if (text || bytes > MAX_RECORD_BYTES) {
      if (bytes > MAX_RECORD_BYTES ? conversation.lose(where, TOO_LONG) : conversation.read(text, where))
        understood = true
      else lost = true
    }
    pieces = []
    bytes = 0
  }
  // Not readline, which has no limit on a line.
  for await (const chunk of createReadStream(path) as AsyncIterable<Buffer>) {
    for (let start = 0; start < chunk.length; ) {
      const end = chunk.indexOf(NEWLINE, start)
      const piece = chunk.subarray(start, end < 0 ? undefined : end)
      bytes += piece.length
      if (bytes <= MAX_RECORD_BYTES) pieces.push(piece)
      else pieces = []
      if (end >= 0) endLine()
      start += piece.length + 1
    }
    onProgress(chunk.length)
  }
  endLine()
  if (lost && !understood)
    throw new Error('It is not an OpenClaw transcript: those are UTF-8, with one JSON record a line.')
}
