import { execFileSync } from 'node:child_process'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { findBinary, ROOT, scratchDir } from '../support/processes.js'

const promtool = findBinary('promtool')

describe.skipIf(!promtool)('promtool', () => {
  const run = (...args: string[]) => execFileSync(promtool, args, { cwd: join(ROOT, 'deploy/prometheus') }).toString()

  test('each alert fires when it should, and not before', () => {
    expect(run('test', 'rules', 'alerts.test.yml')).toContain('SUCCESS')
  })

  test("the dashboard's queries are valid PromQL", () => {
    const { panels } = JSON.parse(readFileSync(join(ROOT, 'deploy/grafana/onceward.json'), 'utf8'))
    const rules = panels
      .flatMap(({ targets }) => targets)
      .map(({ expr }, index) => ({ record: `query:${index}`, expr: expr.replaceAll('$__rate_interval', '5m') }))
    const file = join(scratchDir(), 'rules.json')
    writeFileSync(file, JSON.stringify({ groups: [{ name: 'dashboard', rules }] }))
    expect(run('check', 'rules', file)).toContain(`${rules.length} rules found`)
  })
})
