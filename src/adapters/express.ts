import type { NextFunction, Request, RequestHandler, Response } from 'express'
import { type MiddlewareOptions, openGate } from './gate.js'
import { protect, screen } from './node/exchange.js'

export type ExpressOptions = MiddlewareOptions<Request>

export interface ExpressMiddleware extends RequestHandler {
  /** Waits for the requests under way, and closes the store. */
  close(): Promise<void>
}

/** Middleware for Express 4 and 5: `app.use(await onceward(options))`. */
export async function onceward(options: ExpressOptions = {}): Promise<ExpressMiddleware> {
  const gate = await openGate(options)
  const middleware = (request: Request, response: Response, next: NextFunction): void => {
    if (!screen(request)) next()
    else
      protect(gate, {
        source: request,
        request,
        response,
        url: request.originalUrl,
        earlier: response.getHeaders(),
        next,
      })
  }
  return Object.assign(middleware, { close: gate.close })
}
