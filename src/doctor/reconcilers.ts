import { isIP } from 'node:net'
import { bareHost } from '../base/address.js'
import type { Config } from '../config/schema.js'
import { messageOf } from '../errors.js'
import type { ReconcileSettings } from '../http/doubt/settings.js'
import type { Finding } from '../store/contract.js'
import { fail, ok, warn } from '../store/finding.js'
import { connectTo } from './connect.js'

const CHECK = 'reconcile'

/** Connects to each reconciler. It asks nothing, because an app may write a row in order to answer `final`. */
export async function examineReconcilers({ reconcile, routes, gateway }: Config): Promise<Finding[]> {
  const settings = [
    ...(reconcile ? [['reconcile', reconcile] as const] : []),
    ...routes.flatMap((route) =>
      route.reconcile ? [[`route ${route.id}'s reconcile`, route.reconcile] as const] : [],
    ),
  ]
  const timeout = gateway.upstream_timeout
  const early = settings.flatMap(([name, { after }]) =>
    after && after.ms < timeout.ms
      ? warn(
          CHECK,
          `${name}.after is ${after.toJSON()}, and a call may take ${timeout.toJSON()}: a slow request may run twice`,
          `Set it to ${timeout.toJSON()} or more. To settle sooner, have the app answer with final.`,
        )
      : [],
  )
  return [...(await Promise.all(settings.map(([name, each]) => reach(name, each)))), ...early]
}

async function reach(name: string, { url }: ReconcileSettings): Promise<Finding> {
  const host = bareHost(url.hostname)
  try {
    const socket = await connectTo(url, { servername: isIP(host) ? '' : host })
    socket.destroy()
    return ok(CHECK, `${url.origin} accepts connections`)
  } catch (error) {
    const fix = `Start the app, or correct ${name}.url.`
    return fail(CHECK, `${url.origin} cannot be reached: ${messageOf(error).trim()}`, fix)
  }
}
