import { execFileSync } from 'node:child_process'
import { cpSync, existsSync, mkdirSync, readFileSync, renameSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { ROOT, scratchDir, TOOLS } from '../support/processes.js'

const BINARY = 'build/Release/better_sqlite3.node'

/**
 * Users get better-sqlite3's binary from its release page. So that the tests need no such download, and do not compile
 * SQLite for each install, this makes that archive once for a Node and gives the variable that points npm to it.
 */
export function localPrebuild(node: string, env: object) {
  const source = join(ROOT, 'node_modules/better-sqlite3')
  const { version } = JSON.parse(readFileSync(join(source, 'package.json'), 'utf8'))
  const abi = execFileSync(node, ['-p', 'process.versions.modules'], { encoding: 'utf8' }).trim()
  const folder = join(TOOLS, 'prebuilds')
  const archive = join(folder, `better-sqlite3-v${version}-node-v${abi}-${process.platform}-${process.arch}.tar.gz`)
  if (!existsSync(archive)) {
    let built = source
    if (abi !== process.versions.modules) {
      built = scratchDir()
      cpSync(source, built, { recursive: true, filter: (path) => path !== join(source, 'build') })
      const unoptimised = {
        ...env,
        CFLAGS: '-O0',
        CXXFLAGS: '-O0',
        JOBS: '2',
        npm_config_nodedir: dirname(dirname(node)),
      }
      execFileSync('npm', ['run', 'build-release'], { cwd: built, env: unoptimised, stdio: 'pipe' })
    }
    mkdirSync(folder, { recursive: true })
    execFileSync('tar', ['-czf', `${archive}.tmp`, '-C', built, BINARY])
    renameSync(`${archive}.tmp`, archive)
  }
  return { npm_config_better_sqlite3_local_prebuilds: folder }
}
