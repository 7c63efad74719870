import type { Finding } from './contract.js'

export function ok(check: string, detail: string): Finding {
  return { check, level: 'ok', detail }
}

export function warn(check: string, detail: string, fix: string): Finding {
  return { check, level: 'warn', detail, fix }
}

export function fail(check: string, detail: string, fix: string): Finding {
  return { check, level: 'fail', detail, fix }
}
