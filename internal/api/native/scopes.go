package native

import (
	"context"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/api"
	"ramet/internal/keys"
)

// These name what a scope opens, so that a new kind of route is closed until it is added.
var (
	readOperations = []string{
		"listSandboxes", "getSandbox", "listTraffic", "listGroups", "getGroup", "listSnapshots", "getSnapshot",
		"listTemplates", "getTemplate", "listBuilds", "listImages", "listSecrets", "getCeiling", "getQuota",
		"listVolumes", "getVolume", "listArtifacts", "getArtifact", "listEvents", "streamEvents", "getUsage", "getMetrics",
	}
	sandboxPaths = []string{"/sandboxes", "/withdrawals", "/snapshots", "/groups", "/diff", "/grade", "/images/pull", "/volumes", "/artifacts"}
)

// narrowestScope is the least that a key needs for an operation.
func narrowestScope(op huma.Operation) keys.Scope {
	if slices.Contains(readOperations, op.OperationID) {
		return keys.Read
	} else if slices.ContainsFunc(sandboxPaths, func(path string) bool { return strings.HasPrefix(op.Path+"/", path+"/") }) {
		return keys.Sandboxes
	}
	return keys.All
}

// authorize keeps a key to its scope, and a token to the inside of its own sandbox. inside is empty for any other route.
func authorize(ctx context.Context, needed keys.Scope, inside string) error {
	who := ctx.Value(callerKey{}).(api.Caller)
	return who.May(needed, inside)
}

// mayManage lets only an admin key through.
func mayManage(ctx context.Context) error {
	if !caller(ctx).Admin {
		return errNotOperator
	}
	return nil
}

// maySee keeps any other key to its own project.
func maySee(ctx context.Context, project string) error {
	if caller(ctx).Project == project {
		return nil
	}
	return mayManage(ctx)
}

// addTokens gives each sandbox in an answer the caller's own token for it.
func (s *server) addTokens(ctx context.Context, answer any) {
	who := ctx.Value(callerKey{}).(api.Caller)
	switch answer := answer.(type) {
	case *body[Sandbox]:
		answer.Body.AccessToken = s.AccessToken(who, *answer.Body.record)
	case *body[SandboxList]:
		for i, one := range answer.Body.Sandboxes {
			answer.Body.Sandboxes[i].AccessToken = s.AccessToken(who, *one.record)
		}
	}
}
