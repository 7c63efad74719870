import { Argument, type Command } from 'commander'
import { VERSION } from '../../base/version.js'
import type { Flags } from '../../config/load.js'
import type { InitFlags } from '../init.js'
import { type DataFlags, withConfig, withData } from '../options.js'
import { printResult } from '../output.js'

export function addSetupCommands(program: Command): void {
  withConfig(program.command('serve').description('run the gateway in front of an upstream'))
    .option('--upstream <url>', 'the http or https server to protect')
    .option('--listen <host:port>', 'main listener (default: 127.0.0.1:8480)')
    .option('--admin-listen <host:port>', 'metrics and console (default: 127.0.0.1:8481)')
    .option('--workers <n>', 'processes to run (default: 1)')
    .action(async (flags: Flags) => (await import('../serve.js')).serve(flags))

  program
    .command('demo')
    .description('send duplicates to a sample agent, without and with Onceward')
    .action(async () => (await import('../demo/demo.js')).demo())

  withConfig(program.command('init').description('write a config file to start from (default: onceward.yaml)'))
    .option('--upstream <url>', 'the http or https server to protect')
    .option('--force', 'replace the file if it exists')
    .action(async (flags: InitFlags) => (await import('../init.js')).init(flags))

  program
    .command('version')
    .description('print the version')
    .option('--json', 'print JSON')
    .action((flags: DataFlags) => printResult(flags, { version: VERSION, node: process.version }, VERSION))

  const config = program.command('config').description('show or check the settings in force')
  withData(config.command('get [key]').description('print one setting, such as store.lease, or all of them')).action(
    async (key: string | undefined, flags: DataFlags) => (await import('../config.js')).getSetting(key, flags),
  )
  withData(config.command('check').description('check the config, its schemas and its routes')).action(
    async (flags: DataFlags) => (await import('../config.js')).checkConfig(flags),
  )

  withData(program.command('health').description('check a dependency').command('check'))
    .description('write, read and delete a probe record')
    .addArgument(new Argument('<what>').choices(['idempotency-store']))
    .action(async (_: string, flags: DataFlags) => (await import('../observe/health.js')).checkStore(flags))
}
