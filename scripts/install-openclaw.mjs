// Installs the OpenClaw that the tests run against. It takes 650 MB, so it lives outside the project's dependencies.
import { spawnSync } from 'node:child_process'
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { homedir } from 'node:os'
import { delimiter, dirname, join } from 'node:path'

const PINNED = { openclaw: '2026.9.6', '@openclaw/gateway-client': '2026.9.1' }

const tools = process.env.TEST_TOOLS_DIR ?? join(homedir(), '.cache', 'onceward')
const folder = join(tools, 'openclaw')

function isInstalled([name, version]) {
  const manifest = join(folder, 'node_modules', name, 'package.json')
  return existsSync(manifest) && JSON.parse(readFileSync(manifest, 'utf8')).version === version
}

function install(node) {
  mkdirSync(folder, { recursive: true })
  writeFileSync(join(folder, 'package.json'), JSON.stringify({ private: true, dependencies: PINNED }))
  // OpenClaw's install scripts check the Node that runs them.
  const env = { ...process.env, PATH: dirname(node) + delimiter + process.env.PATH }
  const options = { cwd: folder, env, stdio: 'inherit' }
  process.exitCode = spawnSync('npm', ['install', '--prefix', folder, '--no-audit', '--no-fund'], options).status ?? 1
}

const [major] = process.versions.node.split('.').map(Number)
const node = [join(tools, 'node24', 'bin', 'node'), ...(major >= 24 ? [process.execPath] : [])].find(existsSync)
// Without a Node that can run it there is nothing to install. The suite then says that it is skipped, or fails under CI.
if (node && !Object.entries(PINNED).every(isInstalled)) install(node)
