// An app that parses JSON and answers with JSON. Arguments: port, framework, data folder, and a store URL for the middleware.
const [port, framework, dataDir, store] = process.argv.slice(2)
const middleware = async () => (await import(`../../dist/adapters/${framework}.js`)).onceward
const options = { store, dataDir }
const answer = (request) => ({ id: 'chatcmpl-9f3a', echo: request })

if (framework === 'express') {
  const { default: express } = await import('express')
  const app = express().disable('etag')
  if (store) app.use(await (await middleware())(options))
  app.use(express.json()).post('/v1/chat', (request, response) => response.json(answer(request.body)))
  app.listen(Number(port), '127.0.0.1')
} else if (framework === 'fastify') {
  const app = (await import('fastify')).default()
  if (store) await app.register(await middleware(), options)
  await app.post('/v1/chat', async (request) => answer(request.body)).listen({ port: Number(port), host: '127.0.0.1' })
} else if (framework === 'nestjs') {
  const { Body, Controller, Module, Post } = await import('@nestjs/common')
  class Chat {
    chat(body) {
      return answer(body)
    }
  }
  class App {}
  Body()(Chat.prototype, 'chat', 0)
  Post('chat')(Chat.prototype, 'chat', Object.getOwnPropertyDescriptor(Chat.prototype, 'chat'))
  Controller('v1')(Chat)
  const imports = store ? [(await import('../../dist/adapters/nestjs.js')).OncewardModule.forRoot(options)] : []
  Module({ imports, controllers: [Chat] })(App)
  const app = await (await import('@nestjs/core')).NestFactory.create(App, { logger: false })
  await app.listen(Number(port), '127.0.0.1')
} else {
  const app = new (await import('hono')).Hono()
  if (store) app.use(await (await middleware())(options))
  app.post('/v1/chat', async (context) => context.json(answer(await context.req.json())))
  ;(await import('@hono/node-server')).serve({ fetch: app.fetch, port: Number(port), hostname: '127.0.0.1' })
}
