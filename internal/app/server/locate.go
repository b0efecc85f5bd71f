package server

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"ramet/internal/api/dashboard/signin"
	"ramet/internal/api/e2b"
	"ramet/internal/api/mcp"
	"ramet/internal/api/native"
	"ramet/internal/fleet"
	"ramet/internal/sandbox"
)

// locate says which node of a fleet a request is for. That one checks it all, so this only reads it.
func (r *router) locate(request *http.Request) fleet.Target {
	if id, port := r.domain.Site(request.Host); port != 0 {
		return fleet.Target{Sandbox: id}
	} else if id, isInside := r.e2b.SandboxOf(request); isInside {
		return fleet.Target{Sandbox: id}
	}
	path := request.URL.Path
	for _, prefix := range []string{"/api/v1", "/v1", "/v2", "/v3"} {
		if rest, found := strings.CutPrefix(path, prefix+"/"); found {
			path = "/" + rest
			break
		}
	}
	parts := append(strings.Split(strings.TrimPrefix(path, "/"), "/"), "", "")
	kind, name, part, reads := parts[0], parts[1], parts[2], request.Method == http.MethodGet
	switch {
	case path == "/metrics", path == livePath:
		return fleet.Target{Always: true}
	case strings.HasPrefix(path, signin.TicketsPath), kind == "groups", kind == "webhooks":
		return fleet.Target{Anchor: fleet.Leader, Found: true}
	case kind == "mcp":
		return fleet.Target{Node: mcp.NodeOf(request)}
	case kind == "nodes" && part == "drain":
		return fleet.Target{Node: name}
	case kind == "sandboxes" && (name == "" || (part == "" && reads)): // The database has the answer.
		return fleet.Target{}
	}
	project, isKey := r.projectOf(request)
	switch {
	case kind == "sandboxes" && part == "mounts":
		return fleet.Target{Project: project, Sandbox: name, Anchor: fleet.Volumes}
	case kind == "sandboxes" && (part == "rollback" || part == "merge") && isKey:
		return fleet.Target{Project: project, Sandbox: name, Takes: func() []sandbox.Ref { return statesTakenBy(request) }}
	case kind == "sandboxes", kind == "spaces":
		return fleet.Target{Project: project, Sandbox: name, IfLost: native.IfLost(request)}
	case kind == "volumes", kind == "volumecontent":
		return fleet.Target{Project: project, Anchor: fleet.Volumes, Found: isKey && name == "" && !reads}
	case kind == "templates" && (part != "" || !reads), kind == "builds":
		return fleet.Target{Project: project, Anchor: fleet.Builds, Found: isKey && (!reads || part == "files")}
	}
	return fleet.Target{}
}

// statesTakenBy returns those that a rollback or a merge names. It leaves the body to be read again.
func statesTakenBy(request *http.Request) []sandbox.Ref {
	const mostRead = 1 << 20
	var read bytes.Buffer
	var asked struct {
		Snapshot   string
		From, Base sandbox.Ref
	}
	_ = json.NewDecoder(io.TeeReader(io.LimitReader(request.Body, mostRead), &read)).Decode(&asked) // The node that serves it says what is wrong.
	request.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(&read, request.Body), request.Body}
	return []sandbox.Ref{{Snapshot: asked.Snapshot}, asked.From, asked.Base}
}

// projectOf returns the project that a request claims to be of, and whether a key proves that.
func (r *router) projectOf(request *http.Request) (project string, isKey bool) {
	secret := e2b.KeyOf(request)
	if key, err := r.services.Keys.Authenticate(request.Context(), secret); err == nil {
		return key.Project, true
	} else if !sandbox.IsToken(secret) {
		return e2b.ProjectOf(request), false
	}
	id, _, _ := strings.Cut(secret, "_")
	record, _ := r.services.Sandboxes.Find(request.Context(), id) // Without it the request is refused.
	return record.Project, false
}
