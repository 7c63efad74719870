import { buffer } from 'node:stream/consumers'
import { fileURLToPath } from 'node:url'
import PDFDocument from 'pdfkit'
import { ConfigError, messageOf } from '../errors.js'

export const INK = {
  text: '#171b22',
  quiet: '#5d6675',
  line: '#d9dde3',
  first: '#2563c9',
  second: '#b45f06',
  bad: '#b4232a',
}
export const MARGIN = 42
export const WIDTH = 595.28 - 2 * MARGIN

const CELL_GAP = 8

/** What PDFKit keeps of the font in use. It has no public way to ask for a glyph. */
interface WithFont {
  readonly _font: { readonly font: { hasGlyphForCodePoint(codePoint: number): boolean } }
}

/** The build puts them there. */
const FONTS = new URL('../../dist/report/fonts/', import.meta.url)

type Column<Row> = readonly [title: string, width: number, cell: (row: Row) => string, align?: 'right']

/** A4 pages that flow from top to bottom. */
export class Sheet {
  readonly document: PDFKit.PDFDocument

  /** `font` takes the place of DejaVu Sans in tables, for scripts that it lacks. */
  constructor(title: string, font: string | undefined) {
    const dejaVu = (name: string): string => fileURLToPath(new URL(`${name}.ttf`, FONTS))
    this.document = new PDFDocument({
      font: dejaVu('DejaVuSans'),
      size: 'A4',
      margin: MARGIN,
      bufferPages: true,
      info: { Title: title, Creator: 'Onceward' },
    })
      .registerFont('plain', dejaVu('DejaVuSans'))
      .registerFont('bold', dejaVu('DejaVuSans-Bold'))
      .registerFont('cell', font ?? dejaVu('DejaVuSans'))
    try {
      this.document.font('cell')
    } catch (error) {
      throw new ConfigError(`--font must be one TrueType or OpenType font: ${messageOf(error)}`)
    }
  }

  style(font: 'plain' | 'bold' | 'cell', size: number, colour: string = INK.text): PDFKit.PDFDocument {
    return this.document.font(font).fontSize(size).fillColor(colour)
  }

  /** Starts a new page unless this much is left of the present one. */
  reserve(height: number): void {
    if (this.document.y + height > this.document.page.maxY()) this.document.addPage()
  }

  heading(text: string): void {
    this.document.y += 12
    this.reserve(56)
    this.style('bold', 10).text(text, MARGIN).moveDown(0.3)
  }

  line(text: string, colour: string = INK.quiet): void {
    this.style('cell', 7.5, colour).text(this.#legible(text), MARGIN, undefined, { width: WIDTH, lineGap: 2 })
  }

  /** Widths are shares of the page's. */
  table<Row>(rows: readonly Row[], columns: readonly Column<Row>[]): void {
    const { document } = this
    const scale = WIDTH / columns.reduce((sum, [, width]) => sum + width, 0)
    const texts = rows.map((row) => columns.map(([, , cell]) => cell(row)))
    for (const [index, row] of [columns.map(([title]) => title), ...texts].entries()) {
      this.style('cell', 7, index === 0 ? INK.quiet : INK.text)
      const cells = columns.map(([, width, , align], at) => ({
        text: this.#legible(row[at] ?? ''),
        options: { width: width * scale - CELL_GAP, align: align ?? ('left' as const) },
      }))
      const height = Math.max(...cells.map(({ text, options }) => document.heightOfString(text, options))) + 5
      this.reserve(height)
      const top = document.y
      let left = MARGIN
      for (const { text, options } of cells) {
        document.text(text, left, top + 2.5, options)
        left += options.width + CELL_GAP
      }
      this.rule(MARGIN, top + height, WIDTH)
      document.y = top + height
    }
    document.y += 3
  }

  rule(left: number, y: number, width: number): void {
    this.document
      .moveTo(left, y)
      .lineTo(left + width, y)
      .lineWidth(0.4)
      .stroke(INK.line)
  }

  finish(footer: string): Promise<Buffer> {
    const { document } = this
    const { count } = document.bufferedPageRange()
    for (let page = 0; page < count; page++) {
      document.switchToPage(page)
      const y = document.page.maxY() + 14
      this.style('plain', 6.5, INK.quiet).text(`${footer} · page ${page + 1} of ${count}`, MARGIN, y, {
        lineBreak: false,
      })
    }
    const bytes = buffer(document)
    document.end()
    return bytes
  }

  /** A character that the font lacks, or that controls the layout, is spelled out. Two names never look alike. */
  #legible(text: string): string {
    const { font } = (this.document as unknown as WithFont)._font
    return text.replace(/[^ -~]/gu, (character) => {
      const codePoint = character.codePointAt(0) as number
      if (!/\p{C}/u.test(character) && font.hasGlyphForCodePoint(codePoint)) return character
      return `[U+${codePoint.toString(16).toUpperCase().padStart(4, '0')}]`
    })
  }
}
