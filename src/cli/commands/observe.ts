import { type Command, Option } from 'commander'
import type { QueryFlags, SinceFlags } from '../metrics.js'
import { type DataFlags, durationArgument, withData } from '../options.js'

export function addObserveCommands(program: Command): void {
  const since = (command: Command, usual: string): Command =>
    withData(command).addOption(
      new Option('--since <duration>', 'how far back')
        .argParser(durationArgument)
        .default(durationArgument(usual), usual),
    )

  const metrics = program.command('metrics').description("read the whole fleet's history from the store")
  since(metrics.command('query').description('add up one metric'), '1d')
    .requiredOption('--name <metric>', 'such as idempo_replay_total')
    .option('--route <id>', 'only this route')
    .action(async (flags: QueryFlags) => (await import('../metrics.js')).query(flags))
  since(metrics.command('tenants').description("each tenant's usage, with its 7-day average"), '7d').action(
    async (flags: SinceFlags) => (await import('../metrics.js')).tenants(flags),
  )

  withData(program.command('routes').description('print the risk map of routes')).action(async (flags: DataFlags) =>
    (await import('../routes.js')).routes(flags),
  )

  withData(program.command('console').description('print a link that opens the web console, signed in'))
    .option('--admin-listen <host:port>', "the gateway's admin listener (default: 127.0.0.1:8481)")
    .action(async (flags: DataFlags) => (await import('../console.js')).consoleLink(flags))
}
