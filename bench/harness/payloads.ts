import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { randomOf } from '../../test/simulation/world.js'
import { ROOT } from '../../test/support/processes.js'

const DOCS = join(ROOT, 'docs')
const SENTENCES = readdirSync(DOCS)
  .filter((name) => name.endsWith('.md'))
  .flatMap(
    (name) =>
      readFileSync(join(DOCS, name), 'utf8')
        .replace(/\s+/g, ' ')
        .match(/[A-Z][\w ,;'-]{20,}\./g) ?? [],
  )

/** English with no sentence repeated, as far as this project's manual has sentences. */
export function prose(bytes: number) {
  const text = [...new Set(SENTENCES)].join(' ')
  return text.repeat(Math.ceil(bytes / text.length)).slice(0, bytes)
}

function sized(bytes: number, make: (text: string) => object) {
  return JSON.stringify(make(prose(Math.max(0, bytes - JSON.stringify(make('')).length))))
}

export function chatRequest(bytes: number) {
  if (bytes < 500) return sized(bytes, (content) => ({ model: 'm', messages: [{ role: 'user', content }] }))
  return sized(bytes, (content) => ({
    model: 'gpt-sample',
    temperature: 0.7,
    stream: false,
    messages: [
      { role: 'system', content: 'You are a careful assistant.' },
      { role: 'user', content },
    ],
    metadata: { user: 'u_1842', order: 90_210 },
  }))
}

export function chatAnswer(bytes: number) {
  return sized(bytes, (content) => ({
    id: 'chatcmpl-9f3a',
    object: 'chat.completion',
    choices: [{ index: 0, message: { role: 'assistant', content }, finish_reason: 'stop' }],
    usage: { prompt_tokens: 210, completion_tokens: 188 },
  }))
}

/** A long conversation in which every tenth message is an image. */
export function chatHistory(bytes: number) {
  const random = randomOf(1)
  const image = () => Buffer.from(Array.from({ length: 150_000 }, () => random.below(256))).toString('base64')
  const messages = []
  for (let size = 0; size < bytes - 210_000; size += JSON.stringify(messages.at(-1)).length) {
    const content =
      messages.length % 10
        ? prose(800)
        : [{ type: 'image_url', image_url: { url: `data:image/png;base64,${image()}` } }]
    messages.push({ role: messages.length % 2 ? 'assistant' : 'user', content })
  }
  return JSON.stringify({ model: 'gpt-sample', messages })
}

/** Server-sent events as OpenAI's chat endpoint frames them, a word each. */
export function chatChunks(count: number) {
  const head = {
    id: 'chatcmpl-AXk29fLq7Zr3mVb8TnE4yWc1PuD6s',
    object: 'chat.completion.chunk',
    created: 1_798_000_000,
    model: 'gpt-sample',
  }
  const words = prose(count * 12)
    .split(' ')
    .slice(0, count)
  return words.map(
    (word) =>
      `data: ${JSON.stringify({ ...head, choices: [{ index: 0, delta: { content: ` ${word}` }, finish_reason: null }] })}\n\n`,
  )
}
