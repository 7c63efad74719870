import { oneOf, section } from '../settings.js'

export const logSection = section({
  level: oneOf('debug', 'info', 'warn', 'error', 'silent').prefault('info'),
}).prefault({})

export const telemetrySection = section({}).prefault({})
