import { headerName, section } from '../settings.js'

/** Further keys of the `store` section. */
export const storageSettings = {}

export const tenantsSection = section({
  header: headerName.optional(),
  principal_header: headerName.optional(),
}).prefault({})
