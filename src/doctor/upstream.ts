import type { Socket } from 'node:net'
import { type DetailedPeerCertificate, TLSSocket } from 'node:tls'
import { DAY_MS } from '../base/units.js'
import type { Config } from '../config/schema.js'
import { messageOf } from '../errors.js'
import { isLoopback } from '../http/server/peers.js'
import { presetNamed } from '../presets/index.js'
import type { Needs } from '../presets/preset.js'
import { upstreamOf } from '../runtime/upstream.js'
import type { Finding } from '../store/contract.js'
import { fail, ok, warn } from '../store/finding.js'
import { connectTo } from './connect.js'

const EXPIRY_WARNING_DAYS = 21

/** Connects as the gateway does. It sends no request that could have an effect. */
export async function examineUpstream(config: Config): Promise<Finding[]> {
  const upstream = upstreamOf(config)
  const { url } = upstream
  let socket: Socket | undefined
  try {
    // The verdict on the certificate is read from the socket, so that a bad chain can be told from a dead host.
    socket = await connectTo(url, { ...upstream.tls, rejectUnauthorized: false })
    const findings = [ok('upstream', `${url.origin} accepts connections`)]
    if (socket instanceof TLSSocket) findings.push(certificate(socket))
    const { localAddress } = socket
    socket.destroy()
    const { examine } = presetNamed(config.gateway.preset)
    if (examine && findings.every(({ level }) => level !== 'fail')) {
      findings.push(...(await examine(upstream, localAddress, needsOf(config))))
    }
    return findings
  } catch (error) {
    const fix = 'Start the upstream, or correct the scheme, host and port of gateway.upstream.'
    return [fail('upstream', `${url.origin} cannot be reached: ${messageOf(error).trim()}`, fix)]
  } finally {
    socket?.destroy()
    await upstream.close()
  }
}

function needsOf({ gateway: { listen, trusted_proxies, upstream }, agent }: Config): Needs {
  const local = listen.host === 'localhost' || isLoopback(listen.host)
  return { remoteClients: !local || trusted_proxies.length > 0, turns: agent.url?.origin === upstream?.origin }
}

function certificate(socket: TLSSocket): Finding {
  const check = 'certificate'
  const chain: DetailedPeerCertificate[] = []
  for (
    let each = socket.getPeerCertificate(true);
    each?.valid_to && !chain.includes(each);
    each = each.issuerCertificate
  ) {
    chain.push(each)
  }
  const names = chain.map(({ subject }) => subject?.CN ?? 'unnamed').join(' < ')
  if (!socket.authorized) {
    const problem = String(socket.authorizationError)
    return fail(check, `the chain (${names}) is not trusted: ${problem}`, remedyFor(problem))
  }
  const days = Math.floor((Math.min(...chain.map((each) => Date.parse(each.valid_to))) - Date.now()) / DAY_MS)
  const detail = `the chain (${names}) is trusted for ${days} more days`
  return days < EXPIRY_WARNING_DAYS ? warn(check, detail, 'Renew the certificate.') : ok(check, detail)
}

function remedyFor(problem: string): string {
  if (/EXPIRED|NOT_YET_VALID/.test(problem)) return "Renew the certificate, and check this machine's clock."
  if (problem.includes('ALTNAME')) return 'Use a name in gateway.upstream that the certificate lists.'
  return 'Have the upstream send its intermediate certificates. For a private authority, set gateway.upstream_ca.'
}
