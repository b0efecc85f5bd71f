// Package project has no code of its own. Its packages own what belongs to a project, which is the server's unit of tenancy:
//
//   - apikey says which project a caller belongs to, and ends all that a key has obtained when the key ends.
//   - quota holds a project to the limits that the operator has set for it.
//   - fairshare divides the host among the projects, whether or not they have limits.
//   - secrets keeps the credentials that the gateway adds to a sandbox's requests.
//   - usage adds up and prices what a project uses.
//   - audit records each request.
//   - events tells what has happened to a project's sandboxes, and delivers that to webhooks.
package project
