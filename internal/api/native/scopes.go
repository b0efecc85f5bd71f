package native

import (
	"context"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"ramet/internal/api"
	"ramet/internal/project/apikey"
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
func narrowestScope(op huma.Operation) apikey.Scope {
	if slices.Contains(readOperations, op.OperationID) {
		return apikey.Read
	} else if slices.ContainsFunc(sandboxPaths, func(path string) bool { return strings.HasPrefix(op.Path+"/", path+"/") }) {
		return apikey.Sandboxes
	}
	return apikey.All
}

// authorize keeps a key to its scope, and a token to the inside of its own sandbox. inside is empty for any other route.
func authorize(ctx context.Context, needed apikey.Scope, inside string) error {
	who := ctx.Value(callerKey{}).(api.Caller)
	return who.Authorize(needed, inside)
}

// mayManage lets only an admin key through.
func mayManage(ctx context.Context) error {
	if !keyOf(ctx).Admin {
		return errNotOperator
	}
	return nil
}

// maySee keeps any other key to its own project.
func maySee(ctx context.Context, project string) error {
	if keyOf(ctx).Project == project {
		return nil
	}
	return mayManage(ctx)
}

// completeSandboxes adds to each sandbox in an answer what depends on the caller or the server.
func (s *server) completeSandboxes(ctx context.Context, answer any) {
	complete := func(one *Sandbox) {
		one.AccessToken = s.AccessToken(ctx.Value(callerKey{}).(api.Caller), *one.record)
		one.Network.Public = s.Public.Settings(*one.record).Public
	}
	switch answer := answer.(type) {
	case *body[Sandbox]:
		complete(&answer.Body)
	case *body[SandboxList]:
		for i := range answer.Body.Sandboxes {
			complete(&answer.Body.Sandboxes[i])
		}
	}
}
