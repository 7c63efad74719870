// Compiles src/ to dist/, and copies the files that are not TypeScript (Lua, HTML, CSS) beside the output.
import { execFileSync } from 'node:child_process'
import { chmodSync, cpSync, rmSync } from 'node:fs'

rmSync('dist', { recursive: true, force: true })
execFileSync('tsc', ['-p', '.'], { stdio: 'inherit', shell: process.platform === 'win32' })
cpSync('src', 'dist', { recursive: true, filter: (path) => !path.endsWith('.ts') })
chmodSync('dist/cli/main.js', 0o755)
