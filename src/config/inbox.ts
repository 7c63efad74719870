import { flag, httpUrl, secret, section, text } from '../settings.js'

export const nodeEventsSection = section({
  dedupe_enabled: flag.prefault(true),
  token: secret.optional(),
}).prefault({})

export const agentSection = section({
  url: httpUrl.optional(),
  token: secret.optional(),
  model: text.optional(),
}).prefault({})

export const inboxSection = section({}).prefault({})
