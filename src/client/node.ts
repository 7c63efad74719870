export { fileStorage } from './file-storage.js'
export * from './index.js'
