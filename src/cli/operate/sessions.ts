import { ConfigError } from '../../errors.js'
import type { Address } from '../../inbox/sessions/session.js'
import type { EventView } from '../../inbox/sessions/transcript.js'
import { firstPage } from '../../operator/context.js'
import type { InboxSessions, SessionAction, SessionFilter } from '../../operator/sessions.js'
import type { DataFlags } from '../options.js'
import { counted, note, print, printable, printColumns, printJson, printResult, printTable } from '../output.js'
import { withOperator } from '../with-store.js'
import { type BulkFlags, confirm, reportBulk } from './bulk.js'

export interface SessionFlags extends DataFlags {
  readonly tenant?: string
}

export interface ListFlags extends SessionFlags {
  readonly state?: SessionFilter['state']
  readonly limit: number
}

export interface SettleFlags extends SessionFlags, BulkFlags {
  readonly attempt?: string
}

const SHOWN_TURNS = 10
const WORDS = {
  retry: { ofTurn: 'will be tried again', ofLetters: 'queued again', done: 'retried' },
  skip: { ofTurn: 'is closed without a reply', ofLetters: 'discarded', done: 'skipped' },
} as const

export function list(flags: ListFlags): Promise<void> {
  return withOperator(flags, async ({ sessions }) => {
    const listing = sessions.list(flags, (id, problem) => note(`${id}: ${problem}`))
    const { rows, more } = await firstPage(listing, flags.limit)
    if (more) note(`Only ${flags.limit} are shown. Raise --limit, or narrow with --state or --tenant.`)
    rows.sort((a, b) => a.tenant.localeCompare(b.tenant) || a.sessionKey.localeCompare(b.sessionKey))
    if (flags.json) return printJson(rows)
    if (rows.length === 0) return print('No sessions.')
    printColumns(rows, {
      SESSION: (row) => row.sessionKey,
      TENANT: (row) => row.tenant,
      STATE: (row) => row.state,
      PENDING: (row) => row.pending,
      DEAD: (row) => row.deadLetters,
      TURNS: (row) => row.turns,
      PROBLEM: (row) => row.problem,
    })
  })
}

export function show(key: string, flags: SessionFlags): Promise<void> {
  return withSession(key, flags, async (sessions, address) => {
    const detail = await sessions.inspect(address)
    const { turns: transcript } = await sessions.turns(address, detail.turns - SHOWN_TURNS)
    if (flags.json) return printJson({ ...detail, transcript })
    const { queue, dead, ...summary } = detail
    printTable([
      ...Object.entries(summary).filter(([, value]) => value !== undefined),
      ...queue.map((event) => [event.inTurn ? 'in the turn' : 'queued', nameOf(event)]),
      ...dead.map((letter) => ['dead letter', `${nameOf(letter)}: ${letter.reason}`]),
    ])
    for (const { turn, at, events, reply } of transcript) {
      print(`\nTurn ${turn}, ${at}: ${printable(events.map(nameOf).join(', '))}`)
      for (const line of (reply ?? '(skipped)').split('\n')) print(`  ${printable(line)}`)
    }
  })
}

export async function settle(action: SessionAction, key: string | undefined, flags: SettleFlags): Promise<void> {
  if ((key === undefined) !== (flags.all === true)) throw new ConfigError("Give either a session's key or --all.")
  if (key === undefined) return settleAll(action, flags)
  return withSession(key, flags, async (sessions, address) => {
    const settled = await sessions.settle(action, address, flags.attempt)
    const { ofTurn, ofLetters } = WORDS[action]
    const text = settled.turn ? `Turn ${settled.turn} ${ofTurn}.` : `Dead letters ${ofLetters}: ${settled.deadLetters}.`
    printResult(flags, settled, text)
  })
}

function settleAll(action: SessionAction, flags: SettleFlags): Promise<void> {
  return withOperator(flags, async ({ sessions }) => {
    const stuck = (await sessions.stuck()).filter(({ tenant }) => tenant === (flags.tenant ?? tenant))
    const parked = stuck.filter(({ state }) => state === 'parked').length
    const letters = stuck.reduce((sum, { state, deadLetters }) => (state === 'parked' ? sum : sum + deadLetters), 0)
    const { done } = WORDS[action]
    const what = `${counted(parked, 'parked turn')} and ${counted(letters, 'dead letter')}`
    if (stuck.length > 0) await confirm(flags, `${counted(stuck.length, 'session')} would be ${done}: ${what}.`)
    const names = stuck.map(({ tenant, sessionKey }) => ({ tenant, sessionKey }))
    reportBulk(flags, 'session', done, names, await sessions.settleEach(action, stuck))
  })
}

export function forget(key: string, flags: SessionFlags): Promise<void> {
  return withSession(key, flags, async (sessions, address) => {
    await sessions.forget(address)
    const text = 'The session is erased. An event that is delivered again will be taken for new.'
    printResult(flags, { ...address, forgotten: true }, text)
  })
}

function withSession(
  key: string,
  flags: SessionFlags,
  work: (sessions: InboxSessions, address: Address) => Promise<void>,
): Promise<void> {
  return withOperator(flags, ({ sessions }) => work(sessions, sessions.address(key, flags.tenant)))
}

function nameOf({ event = 'an unreadable event', runId }: Partial<EventView>): string {
  return runId === undefined ? event : `${event} ${runId}`
}
