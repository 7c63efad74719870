import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { newKey, send } from '../support/client.js'

export async function scrape(gateway) {
  return (await fetch(`${gateway.adminUrl}/metrics`)).text()
}

/** The sum of a metric's series whose labels include `labels`. */
export function sumOf(text: string, name: string, labels = '') {
  const lines = text.split('\n').filter((line) => line.split(/[{ ]/)[0] === name && line.includes(labels))
  if (lines.length === 0) throw new Error(`${name} is not in the scrape`)
  return lines.reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0)
}

export const tokenOf = (gateway) => readFileSync(join(gateway.dataDir, 'admin-token'), 'utf8').trim()

export function api(gateway, path: string, options = {}) {
  const headers = { authorization: `Bearer ${tokenOf(gateway)}`, ...options.headers }
  return send(gateway.adminUrl, path, { method: 'GET', ...options, headers })
}

/** Sends `operations` new keys `copies` times each, to each gateway in turn. */
export async function sendCopies(gateways, path: string, operations: number, copies: number, headers = {}) {
  const keys = Array.from({ length: operations }, newKey)
  let turn = 0
  for (let copy = 0; copy < copies; copy++)
    await Promise.all(keys.map((key) => send(gateways[turn++ % gateways.length].url, path, { key, headers })))
  return keys
}
