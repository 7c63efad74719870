// The character codes of JSON's punctuation.
export const QUOTE = 0x22
export const COMMA = 0x2c
export const COLON = 0x3a
export const BACKSLASH = 0x5c
export const OPEN_ARRAY = 0x5b
export const CLOSE_ARRAY = 0x5d
export const OPEN_OBJECT = 0x7b
export const CLOSE_OBJECT = 0x7d
/** White space is this code or below. */
export const SPACE = 0x20

/** Where the string that opens at `start` has ended, or the end of the bytes if it never does. */
export function endOfString(json: Buffer, start: number): number {
  for (let end = json.indexOf(QUOTE, start + 1); end > 0; end = json.indexOf(QUOTE, end + 1)) {
    let before = end - 1
    while (json[before] === BACKSLASH) before--
    if ((end - before) % 2 === 1) return end + 1
  }
  return json.length
}
