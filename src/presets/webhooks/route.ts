import { DAY_MS } from '../../base/units.js'
import type { Answer } from '../../engine/answer.js'
import { ConfigError, messageOf, type Refusal, refuse } from '../../errors.js'
import { Content, decoderFor, inflate } from '../../http/content.js'
import { pathShowerOfOnly } from '../../http/doubt/shown-path.js'
import type { Inbound } from '../../http/exchange.js'
import type { KeyRule } from '../../http/policy/key-source.js'
import type { Route } from '../../http/routes/route.js'
import type { RouteSettings } from '../../http/routes/settings.js'
import { Delivery, type Field, idRule } from './delivery.js'
import { effectOfDelivery, effectOfUnverified } from './effect.js'
import { type Provider, providerNamed } from './providers.js'
import { resendingOf } from './resending.js'
import { allOf, senderField } from './sender.js'
import type { WebhookSettings } from './settings.js'
import type { Verify } from './signatures.js'

/** A webhook's path is often its only secret, so a record shows just these words of it, and the provider's name. */
const PATH_WORDS = ['api', 'v1', 'v2', 'hook', 'hooks', 'webhook', 'webhooks', 'events', 'callback', 'push', 'bot']

/** Makes a route match deliveries by the provider's own id. */
export function asWebhook(route: Route, settings: RouteSettings, webhook: WebhookSettings): Route {
  const provider = providerNamed(webhook.provider)
  const verify = verifierOf(route.id, provider, webhook)
  const rules = (webhook.id ? [webhook.id] : provider.ids).map(idRule)
  const sender = senderOf(provider, webhook)
  const secrets = webhook.secret?.map((each) => each.reveal()) ?? []
  return {
    ...route,
    policy: { ...route.policy, ttlMs: settings.ttl?.ms ?? provider.keepDays * DAY_MS },
    requiresKey: settings.requires_idempotency ?? false,
    key: rules[0] as KeyRule,
    keyOf: (inbound: Inbound, content: Content): string | undefined | Refusal =>
      idOf(new Delivery(inbound, content), rules),
    keyPerPath: true,
    senderOf: (inbound: Inbound, content: Content): string | undefined => sender(new Delivery(inbound, content)),
    exempts(inbound: Inbound, content: Content): boolean {
      const delivery = new Delivery(inbound, content)
      return provider.isProbe?.(delivery) === true || provider.isHandshake?.(delivery) === true
    },
    readsEveryBody: true,
    adoptsRetries: false,
    authenticate: verify && signedBy(verify, provider, route.maxBodyBytes),
    // Tokens, signatures, counters and timestamps change between the deliveries of one event.
    callerOf: (): string => '',
    fingerprint: undefined,
    // A `release` list stores the other failures, and without a secret one of them could be the refusal of a forgery.
    ...(!(verify && settings.release) && { effectOf: verify ? effectOfDelivery : effectOfUnverified }),
    rewriteReplay: verify ? undefined : statusOnly,
    showPath: pathShowerOfOnly([...PATH_WORDS, webhook.provider]),
    hasPublicKeys: true,
    // Under `on_in_doubt: retry` the sender's next delivery runs, so the sender must not be told to stop.
    ...(route.policy.onInDoubt === 'refuse' && { resending: resendingOf(provider, secrets, route.maxBodyBytes) }),
  }
}

function idOf(delivery: Delivery, rules: readonly KeyRule[]): string | undefined | Refusal {
  for (const rule of rules) {
    const id = delivery.read(rule)
    if (typeof id === 'string') return id
    // A field that is no text is a fault only if the rest of this form is there: another form may use its name.
    if (id && rule.sources.every((source) => delivery.read({ ...rule, sources: [source] }) !== undefined)) return id
  }
  return undefined
}

function senderOf(provider: Provider, { id, sender }: WebhookSettings): Field {
  if (sender) return allOf(...sender.map(senderField))
  // An id of the user's choice may be meant to match deliveries whose contents differ.
  return provider.senderByContent && !id ? allOf(provider.senderByContent, provider.sender) : provider.sender
}

function signedBy(verify: Verify, { isProbe }: Provider, maxBodyBytes: number): NonNullable<Route['authenticate']> {
  return async (inbound: Inbound, body: Buffer): Promise<Refusal | undefined> => {
    const { headers } = inbound
    if (verify(headers, body)) return undefined
    // A body may have been compressed after it was signed.
    const decoder = body.length > 0 ? decoderFor(headers['content-encoding']) : undefined
    const plain = decoder ? await inflate(body, decoder(), maxBodyBytes) : body
    if (Buffer.isBuffer(plain)) {
      if ((decoder && verify(headers, plain)) || isProbe?.(new Delivery(inbound, new Content(plain)))) return undefined
    }
    return refuse('unauthorized', { detail: "The delivery's signature does not match the route's webhook secret." })
  }
}

// Nothing has shown that this delivery is the provider's, so it may not read the answer.
function statusOnly({ meta }: Answer): Answer {
  return { kind: 'whole', meta: { status: meta.status, headers: [] }, body: Buffer.alloc(0) }
}

function verifierOf(id: string, { verifier }: Provider, { secret }: WebhookSettings): Verify | undefined {
  if (!secret || !verifier) return undefined
  try {
    const verifiers = secret.map((each) => verifier(each.reveal()))
    return (headers, body) => verifiers.some((verify) => verify(headers, body))
  } catch (error) {
    throw new ConfigError(`The webhook secret of route ${id} cannot be used: ${messageOf(error)}`)
  }
}
