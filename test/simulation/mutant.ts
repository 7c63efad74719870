import { cpSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect } from 'vitest'
import { ROOT, scratchDir } from '../support/processes.js'
import type { World } from './world.js'

/** A copy of the build in which one rule is broken. Gives a function that imports from it. */
export function mutant(file: string, rule: string, broken: string) {
  const copy = scratchDir()
  for (const name of ['dist', 'package.json']) cpSync(join(ROOT, name), join(copy, name), { recursive: true })
  symlinkSync(join(ROOT, 'node_modules'), join(copy, 'node_modules'))
  const source = readFileSync(join(copy, 'dist', file), 'utf8')
  expect(source).toContain(rule)
  writeFileSync(join(copy, 'dist', file), source.replaceAll(rule, broken))
  return (path: string) => import(join(copy, 'dist', path))
}

/** Some seed shows the broken rule, the same way each time, and the real build passes that seed. */
export async function expectCaught<Part>(simulate: (seed: number, part?: Part) => Promise<World>, broken: Part) {
  let seed = 0
  let violations: string[] = []
  while (violations.length === 0 && seed < 1000) ({ violations } = await simulate(++seed, broken))
  expect(violations).not.toEqual([])
  expect((await simulate(seed, broken)).violations).toEqual(violations)
  expect((await simulate(seed)).violations).toEqual([])
}
