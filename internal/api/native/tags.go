package native

import (
	"cmp"
	"strings"
)

// A generated client has a class for each tag. That is the first part of the path, unless these name another.
var (
	topTags = map[string]string{
		"diff": "branches", "grade": "branches", "builds": "templates", "withdrawals": "server",
		"webhooks": "events", "usage": "projects", "audit": "projects", "keys": "server", "archive": "server", "backup": "server", "nodes": "server",
		"disk": "server",
	}
	sandboxTags = map[string]string{
		"exec": "commands", "processes": "commands", "code": "code", "contexts": "code", "files": "files", "ports": "ports",
		"steps": "branches", "rewind": "branches", "promote": "branches", "merge": "branches",
		"snapshots": "snapshots", "rollback": "snapshots", "artifacts": "artifacts",
	}
)

func tagOf(path string) string {
	if below, found := strings.CutPrefix(path, "/sandboxes/{id}/"); found {
		part, _, _ := strings.Cut(below, "/")
		return cmp.Or(sandboxTags[part], "sandboxes")
	}
	top, _, _ := strings.Cut(path[1:], "/")
	return cmp.Or(topTags[top], top)
}
