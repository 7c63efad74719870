export function print(text: string): void {
  process.stdout.write(`${text}\n`)
}

export function note(text: string): void {
  process.stderr.write(`${text}\n`)
}

export function printJson(value: unknown): void {
  print(JSON.stringify(value, null, 2))
}

/** Prints `value` under `--json`, and otherwise `text`. */
export function printResult({ json }: { readonly json?: boolean }, value: unknown, text: string): void {
  if (json) printJson(value)
  else print(text)
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`
}

/** Users' text with its control characters spelled out, so that it cannot drive the terminal or forge a line. */
export function printable(value: unknown): string {
  return String(value ?? '').replace(
    /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  )
}

/** Rows as aligned columns. */
export function printTable(rows: readonly (readonly unknown[])[]): void {
  const cells = rows.map((row) => row.map(printable))
  const widths: number[] = []
  for (const row of cells)
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length)
  print(
    cells
      .map((row) =>
        row
          .map((cell, column) => cell.padEnd(widths[column] ?? 0))
          .join('  ')
          .trimEnd(),
      )
      .join('\n'),
  )
}

/** A table with a heading. Each column is its title, and what it shows of a row. */
export function printColumns<Row>(rows: readonly Row[], columns: Record<string, (row: Row) => unknown>): void {
  printTable([Object.keys(columns), ...rows.map((row) => Object.values(columns).map((cell) => cell(row)))])
}
