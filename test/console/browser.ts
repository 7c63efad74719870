import { chromium } from 'playwright-core'
import { findBinary } from '../support/processes.js'

export const chromiumBinary = findBinary('chromium')

export function launch() {
  return chromium.launch({ executablePath: chromiumBinary })
}

/** A page that notes its errors, policy violations among them, and every address that it asks for. */
export async function watchedPage(browser, options = {}) {
  const page = await browser.newPage(options)
  const errors: string[] = []
  const requested: string[] = []
  page.on('pageerror', (error) => errors.push(error.message))
  page.on('console', (message) => message.type() === 'error' && errors.push(message.text()))
  page.on('request', (request) => requested.push(request.url()))
  return { page, errors, requested }
}

export function figure(page, title: string) {
  return page.locator('.figure', { hasText: title }).locator('strong').first().textContent()
}
