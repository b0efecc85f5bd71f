// Package cgroup owns the host cgroups of one server, on cgroup v1 or v2. It makes, limits, measures,
// freezes and removes them, and starts processes in them.
//
// A server's tree lies outside the server's own cgroup, so that stopping the service stops no sandbox:
//
//	PARENT/NAME/launcher
//	PARENT/NAME/fetcher
//	PARENT/NAME/gateway
//	PARENT/NAME/unpackers
//	PARENT/NAME/sandboxes/ID
package cgroup
