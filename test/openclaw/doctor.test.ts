import { expect, test } from 'vitest'
import { OPENCLAW_NODE, startOpenClaw } from '../support/openclaw.js'
import { runCli, scratchDir } from '../support/processes.js'

test.skipIf(!OPENCLAW_NODE).each([
  { trustedProxies: [], code: 1, finding: { level: 'fail', fix: expect.stringContaining('"127.0.0.1"') } },
  { trustedProxies: ['127.0.0.1'], code: 0, finding: { level: 'ok' } },
])('doctor exits with $code when OpenClaw trusts $trustedProxies', async ({ trustedProxies, code, finding }) => {
  const openClaw = await startOpenClaw((config) => Object.assign(config.gateway, { trustedProxies }))
  const flags = ['--preset', 'openclaw', '--upstream', openClaw.url, '--data-dir', scratchDir(), '--json']
  const result = await runCli(['doctor', ...flags]).finally(() => openClaw.stop())
  expect(JSON.parse(result.stdout).findings.find(({ check }) => check === 'trustedProxies')).toMatchObject(finding)
  expect(result.code).toBe(code)
  expect(openClaw.model.calls).toEqual([])
})
