export type Child = Node | string

/** Strings become text nodes, so a name can never be read as markup. */
export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<HTMLElementTagNameMap[Tag]>,
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const made = Object.assign(document.createElement(tag), properties)
  made.append(...children)
  return made
}

export function byId<Found extends HTMLElement = HTMLElement>(id: string): Found {
  return document.getElementById(id) as Found
}

/** Leaves equal content alone, so that a refresh takes neither the selection nor the keyboard's place. */
export function fill(id: string, ...children: Child[]): void {
  const target = byId(id)
  const next = element('div', {}, ...children)
  if (next.innerHTML === target.innerHTML) return
  const focused = target.contains(document.activeElement) ? document.activeElement?.ariaLabel : undefined
  target.replaceChildren(...next.childNodes)
  if (focused) [...target.querySelectorAll('button')].find(({ ariaLabel }) => ariaLabel === focused)?.focus()
}

export type Column<Row> = readonly [title: string, cell: (row: Row) => Child, className?: 'number']

export function table<Row>(rows: readonly Row[], whenEmpty: string, columns: readonly Column<Row>[]): HTMLElement {
  if (rows.length === 0) return element('p', { className: 'quiet' }, whenEmpty)
  const titles = columns.map(([title, , className = '']) => element('th', { className, scope: 'col' }, title))
  const lines = rows.map((row) =>
    element('tr', {}, ...columns.map(([, cell, className = '']) => element('td', { className }, cell(row)))),
  )
  return element('table', {}, element('thead', {}, element('tr', {}, ...titles)), element('tbody', {}, ...lines))
}
