import { DEFAULT_SETTINGS as DEFAULTS, type Settings } from '../inbox/context.js'
import { RANGES } from '../inbox/limits.js'
import { isTemplate, TEMPLATE_RULE } from '../inbox/prompt.js'
import { defaultAgentOf, openClawSessionKey } from '../openclaw/session-key.js'
import { durationIn, flag, httpUrl, integer, listOf, scalar, secret, section, text } from '../settings.js'
import { formatDuration } from '../units.js'
import type { Config } from './schema.js'

export const nodeEventsSection = section({
  dedupe_enabled: flag.prefault(true),
  dedupe_events: listOf(text).prefault([...DEFAULTS.dedupeEvents]),
  token: secret.optional(),
}).prefault({})

export const agentSection = section({
  url: httpUrl.optional(),
  token: secret.optional(),
  model: text.optional(),
  timeout: durationIn(RANGES.turnTimeoutMs).prefault(formatDuration(DEFAULTS.turnTimeoutMs)),
  context_turns: integer(...RANGES.contextTurns).prefault(DEFAULTS.contextTurns),
}).prefault({})

export const inboxSection = section({
  session_ttl: durationIn(RANGES.sessionTtlMs).prefault(formatDuration(DEFAULTS.sessionTtlMs)),
  max_pending: integer(...RANGES.maxPending).prefault(DEFAULTS.maxPending),
  max_output_chars: integer(...RANGES.maxOutputChars).prefault(DEFAULTS.maxOutputChars),
  concurrency: integer(...RANGES.concurrency).prefault(DEFAULTS.concurrency),
  template: scalar(TEMPLATE_RULE, (value) => (isTemplate(value) ? value : undefined)).prefault(DEFAULTS.template),
  webhook: section({ url: httpUrl.optional(), token: secret.optional() }).prefault({}),
}).prefault({})

export function inboxSettings({ gateway, agent, inbox }: Config): Settings {
  const openClaw = gateway.preset === 'openclaw'
  const defaultAgent = defaultAgentOf(agent.model)
  return {
    dedupeEvents: gateway.node_events.dedupe_enabled ? gateway.node_events.dedupe_events : [],
    sessionTtlMs: inbox.session_ttl.ms,
    maxPending: inbox.max_pending,
    maxOutputChars: inbox.max_output_chars,
    template: inbox.template,
    contextTurns: openClaw ? 0 : agent.context_turns,
    concurrency: inbox.concurrency,
    turnTimeoutMs: agent.timeout.ms,
    canonicalKey: openClaw ? (key: string): string => openClawSessionKey(key, defaultAgent) : DEFAULTS.canonicalKey,
  }
}
