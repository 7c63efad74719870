/** Most objects have fewer keys than this, and for those insertion is several times faster than `Array.sort`. */
const MAX_INSERTION_ITEMS = 12

/** Sorts in place by code unit, whatever the locale. Items with one name keep their order. */
export function sortBy<Item>(items: Item[], nameOf: (item: Item) => string): Item[] {
  if (items.length > MAX_INSERTION_ITEMS) {
    return items.sort((a, b) => (nameOf(a) < nameOf(b) ? -1 : nameOf(a) === nameOf(b) ? 0 : 1))
  }
  for (let next = 1; next < items.length; next++) {
    const item = items[next] as Item
    const name = nameOf(item)
    let at = next
    for (; at > 0 && nameOf(items[at - 1] as Item) > name; at--) items[at] = items[at - 1] as Item
    items[at] = item
  }
  return items
}
