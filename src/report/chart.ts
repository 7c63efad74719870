import type { Plot, Point } from './figures.js'
import { INK, MARGIN, type Sheet, WIDTH } from './sheet.js'

const HEIGHT = 74
const AXIS_WIDTH = 38
const COLOURS = [INK.first, INK.second]
const TIME_LABELS = 4

/** A line for each field, over one axis that starts at 0. */
export function drawChart(
  sheet: Sheet,
  title: string,
  { points }: Plot,
  lines: Readonly<Record<string, keyof Point>>,
): void {
  const { document } = sheet
  sheet.reserve(HEIGHT + 70)
  sheet.heading(title)
  const top = document.y + 4
  const left = MARGIN + AXIS_WIDTH
  const width = WIDTH - AXIS_WIDTH
  const most = points.reduce(
    (max, point) => Math.max(max, ...Object.values(lines).map((field) => point[field] ?? 0)),
    2,
  )
  const unit = 10 ** Math.floor(Math.log10(most / 2))
  const ceiling = 2 * Math.ceil(most / 2 / unit) * unit
  const x = (index: number): number => left + (width * index) / Math.max(1, points.length - 1)
  const y = (value: number): number => top + HEIGHT * (1 - value / ceiling)
  for (const value of [0, ceiling / 2, ceiling]) {
    sheet.rule(left, y(value), width)
    const label = value.toLocaleString('en-US', { notation: 'compact' })
    sheet.style('plain', 6.5, INK.quiet).text(label, MARGIN, y(value) - 4, { width: AXIS_WIDTH - 5, align: 'right' })
  }
  for (let tick = 0; tick <= TIME_LABELS; tick++) {
    const index = Math.round(((points.length - 1) * tick) / TIME_LABELS)
    const label = utc(points[index]?.at ?? 0).slice(5)
    const shift = (document.widthOfString(label) * tick) / TIME_LABELS
    document.text(label, x(index) - shift, top + HEIGHT + 4, { lineBreak: false })
  }
  let legendRight = MARGIN + WIDTH
  for (const [order, [label, field]] of [...Object.entries(lines).entries()].reverse()) {
    const colour = COLOURS[order] as string
    const has = (index: number): boolean => typeof points[index]?.[field] === 'number'
    for (const [index, { [field]: value }] of points.entries()) {
      if (value === null) continue
      if (has(index - 1)) document.lineTo(x(index), y(value))
      else if (has(index + 1)) document.moveTo(x(index), y(value))
      // A reading with no neighbour has no line to show it.
      else document.circle(x(index), y(value), 1)
    }
    document.lineWidth(1.3).lineJoin('round').stroke(colour)
    legendRight -= sheet.style('plain', 7, colour).widthOfString(`● ${label}`) + 8
    document.text(`● ${label}`, legendRight + 8, top - 16, { lineBreak: false })
  }
  document.y = top + HEIGHT + 14
}

export function utc(at: number): string {
  return new Date(at).toISOString().slice(0, 16).replace('T', ' ')
}
