import { existsSync } from 'node:fs'
import { loadConfig } from '../../config/load.js'
import type { Config } from '../../config/schema.js'
import { examineReconcilers } from '../../doctor/reconcilers.js'
import { examineSettings } from '../../doctor/settings.js'
import { examineStore } from '../../doctor/store.js'
import { examineUpstream } from '../../doctor/upstream.js'
import { messageOf } from '../../errors.js'
import { routeTableOf } from '../../runtime/routes.js'
import { openRecords } from '../../runtime/storage.js'
import type { Finding } from '../../store/contract.js'
import { fail, ok, warn } from '../../store/finding.js'
import { probeStore } from '../../store/probe.js'
import type { Records } from '../../store/records.js'
import type { DataFlags } from '../options.js'
import { note, print, printJson, printTable } from '../output.js'

/** What `onceward init` writes. */
const USUAL_FILE = 'onceward.yaml'

/** Exits with 1 when a check fails. Warnings alone do not fail it. */
export async function doctor(flags: DataFlags): Promise<void> {
  const { ONCEWARD_CONFIG, ONCEWARD_UPSTREAM } = process.env
  const usesUsualFile = !(flags.upstream ?? ONCEWARD_UPSTREAM) && existsSync(USUAL_FILE)
  const file = flags.config ?? ONCEWARD_CONFIG ?? (usesUsualFile ? USUAL_FILE : undefined)
  const config = await loadConfig({ ...flags, config: file })
  const { routes } = await routeTableOf(config)
  const findings = (
    await Promise.all([
      file ? [ok('config', `read from ${file}`)] : [],
      checkStore(config),
      config.gateway.upstream ? examineUpstream(config) : [noUpstream(config)],
      examineSettings(config, routes),
      examineReconcilers(config),
    ])
  ).flat()
  const counted = (wanted: Finding['level']): number => findings.filter(({ level }) => level === wanted).length
  if (counted('fail') > 0) process.exitCode = 1
  if (flags.json) return printJson({ ok: counted('fail') === 0, findings })
  printTable(
    findings.flatMap(({ level, check, detail, fix }) => [
      [level === 'ok' ? level : level.toUpperCase(), check, detail],
      ...(fix ? [['', '', `Fix: ${fix}`]] : []),
    ]),
  )
  print(`\nPassed: ${counted('ok')}. Warnings: ${counted('warn')}. Failed: ${counted('fail')}.`)
}

/** A library or an inbox needs no upstream. It fails under a preset, or when no agent and no store is named either. */
function noUpstream({ gateway, agent, uses_default_store }: Config): Finding {
  const needed = gateway.preset !== undefined || (uses_default_store && !agent.url)
  const detail = 'none is set, so none was checked'
  const fix = 'Give --config FILE or --upstream URL, or set gateway.upstream.'
  if (!needed) return warn('upstream', detail, `${fix} A library or an inbox needs none.`)
  return fail('upstream', detail, gateway.preset ? fix : `${fix} To check a store alone, give --store URL.`)
}

async function checkStore(config: Config): Promise<Finding[]> {
  const unusable = (error: unknown): Finding => {
    const fix = 'Do what the message says, if it names a setting. Otherwise start the store, or correct store.url.'
    return fail('store', messageOf(error), fix)
  }
  let records: Records
  try {
    records = await openRecords(config, note)
  } catch (error) {
    return [unusable(error)]
  }
  const { store } = records
  const probe = await probeStore(records).then((ms) => ok('store', `${store.name} took a write in ${ms} ms`), unusable)
  return [probe, ...(await examineStore(store).finally(() => store.close()))]
}
