import type { IncomingHttpHeaders } from 'node:http'
import { DAY_MS } from '../../base/units.js'
import { headerOf } from '../headers.js'

/** The openai and Anthropic SDKs wait this long by default, and no other stock SDK that has a timeout waits longer. */
const USUAL_TIMEOUT_MS = 600_000
const MAX_TIMEOUT_MS = DAY_MS
/** In seconds: from the SDKs that Stainless generates, and from Google's. */
const TIMEOUT_HEADERS = ['x-stainless-timeout', 'x-stainless-read-timeout', 'x-server-timeout']
const NAME_HEADERS = ['user-agent', 'x-goog-api-client', 'x-fern-sdk-name']
/** How model SDKs and agent frameworks name themselves, in any language. */
const MODEL_SDK =
  /(?:^|[\s;])@?(?:ai\/\d|ai-sdk[/-]|(?:async)?(?:azure)?(?:openai|anthropic)(?:client\w*|bedrock|vertex)?\/|agents\/(?:python|javascript)|google-genai-sdk\/|genai-(?:js|py|go)\/|langchain|litellm\/|pydantic-ai\/|llama-?index|semantic-kernel|spring-ai|mistral-client-|cohere(?:-ai)?(?:\/|$)|ollama-(?:js|python)\/|huggingface\/inference|hf_hub\/|azsdk-\w+-(?:ai[.-])?(?:openai|inference))/i

/** What a model SDK's headers say of one attempt. */
export interface SdkAttempt {
  /** Whether it has the header by which version 0.1 knew an SDK. */
  readonly counted: boolean
  /** From 0, where the count can be believed. */
  readonly number: number | undefined
  readonly timeoutMs: number
}

/** Whether a request comes from a stock model SDK, which retries without a key. */
export function isModelSdk(headers: IncomingHttpHeaders): boolean {
  return retryCountIn(headers) !== undefined || namesModelSdk(headers)
}

export function sdkAttemptOf(headers: IncomingHttpHeaders): SdkAttempt {
  const count = retryCountIn(headers)
  const timeouts = TIMEOUT_HEADERS.map((name) => Number(headerOf(headers, name)) * 1000 || 0)
  return {
    counted: count !== undefined,
    // A framework that retries around a stock SDK, as LangChain does, makes every attempt the SDK's first.
    number: count === 0 && namesModelSdk(headers) ? undefined : count,
    timeoutMs: Math.min(MAX_TIMEOUT_MS, Math.max(USUAL_TIMEOUT_MS, ...timeouts)),
  }
}

function retryCountIn(headers: IncomingHttpHeaders): number | undefined {
  const count = headers['x-stainless-retry-count']
  return typeof count === 'string' && /^\d{1,4}$/.test(count) ? Number(count) : undefined
}

function namesModelSdk(headers: IncomingHttpHeaders): boolean {
  return (
    headers['x-stainless-lang'] !== undefined ||
    NAME_HEADERS.some((name) => headers[name] !== undefined && MODEL_SDK.test(String(headers[name])))
  )
}
