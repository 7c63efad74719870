import { describeConformance } from '../support/conformance.js'

describeConformance('memory', () => 'memory:', { shared: false })
