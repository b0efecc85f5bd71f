package router

import (
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
)

func TestRequestsGoWhereTheirRoutesSay(t *testing.T) {
	match := Routes() // It panics if any route of any front end lacks its scope or its routing.
	for _, c := range []struct {
		request, header string
		node            routing.Node
		region          routing.Region
		subject         string
	}{
		{"GET /livez", "", routing.ThisNode, routing.EdgeLiveness, ""},
		{"GET /healthz", "", routing.AnyNode, routing.EdgeHealth, ""},
		{"GET /metrics", "", routing.ThisNode, routing.DefaultRegion, ""},
		{"GET /nowhere", "", routing.AnyNode, routing.DefaultRegion, ""},

		{"POST /api/v1/sandboxes", "", routing.AnyNode, routing.RegionWithCapacity, ""},
		{"GET /api/v1/sandboxes", "", routing.AnyNode, routing.MergedRegions, ""},
		{"GET /api/v1/sandboxes/work", "", routing.AnyNode, routing.SandboxRegion, "work"},
		{"POST /api/v1/sandboxes/work/exec", "", routing.SandboxNode, routing.SandboxRegion, "work"},
		{"PUT /api/v1/sandboxes/work/mounts", "", routing.MountsNode, routing.SandboxRegion, "work"},
		{"POST /api/v1/nodes/a/drain", "", routing.NamedNode, routing.DefaultRegion, "a"},
		{"POST /api/v1/keys", "", routing.AnyNode, routing.KeysRegion, ""},
		{"PUT /api/v1/secrets/s", "", routing.AnyNode, routing.EveryRegion, "s"},

		{"POST /v2/sandboxes", "", routing.AnyNode, routing.RegionWithCapacity, ""},
		{"GET /v2/sandboxes", "", routing.AnyNode, routing.MergedRegions, ""},
		{"POST /sandboxes/s/pause", "", routing.SandboxNode, routing.SandboxRegion, "s"},
		{"DELETE /templates/t", "", routing.BuildsNode, routing.IDRegion, "t"},
		{"GET /volumecontent/v/file", "", routing.VolumesNode, routing.DefaultRegion, "v"},
		{"POST /process.Process/Start", "E2b-Sandbox-Id: s", routing.SandboxIDNode, routing.SignerRegion, "s"},
		{"GET /files?signature=x", "", routing.SandboxIDNode, routing.SignerRegion, ""},

		{"POST /v1/sandboxes", "", routing.AnyNode, routing.RegionWithCapacity, ""},
		{"POST /v1/sandboxes/s/exec", "", routing.SandboxNode, routing.SandboxRegion, "s"},
		{"POST /v1/spaces/s/resume", "", routing.SandboxNode, routing.IDRegion, "s"},

		{"POST /mcp", "Mcp-Session-Id: x.b", routing.NamedNode, routing.QueryRegion, "b"},
		{"POST /mcp/", "", routing.NamedNode, routing.QueryRegion, ""},

		{"GET /dashboard/", "", routing.AnyNode, routing.DefaultRegion, ""},
		// Only the node that has issued a ticket can redeem it.
		{"POST /dashboard/tickets", "", routing.LeaderNode, routing.DefaultRegion, ""},
		{"POST /dashboard/key", "", routing.LeaderNode, routing.DefaultRegion, ""},
	} {
		method, target, _ := strings.Cut(c.request, " ")
		request := httptest.NewRequestWithContext(t.Context(), method, target, nil)
		if name, value, has := strings.Cut(c.header, ": "); has {
			request.Header.Set(name, value)
		}
		got := match(request)
		if got.Rule.Node != c.node || got.Rule.Region != c.region || got.Subject != c.subject {
			t.Errorf("%s goes to the node %q of the region %q, with the subject %q", c.request, got.Rule.Node, got.Rule.Region, got.Subject)
		}
	}
}

func TestARouteMustDeclareItsScope(t *testing.T) {
	defer func() {
		if cause := fmt.Sprint(recover()); !strings.Contains(cause, "scope") {
			t.Errorf("got %s", cause)
		}
	}()
	new(api.Services).Register(routing.NewMux(), api.Route{Pattern: http.MethodGet + " /things", Routing: routing.Anywhere})
}

// A route on any other mux would have no rule.
func TestFrontEndsUseOnlyTheMuxThatAsksForRules(t *testing.T) {
	otherMux := regexp.MustCompile(`http\.NewServeMux\(|[*(]http\.ServeMux|http\.ServeMux\{|http\.Handle(Func)?\(`)
	frontEnds := os.DirFS("..")
	files, err := fs.Glob(frontEnds, "*/*.go")
	if err != nil || len(files) == 0 {
		t.Fatal(files, err)
	}
	for _, file := range files {
		source, err := fs.ReadFile(frontEnds, file)
		if err != nil {
			t.Fatal(err)
		}
		if !strings.HasSuffix(file, "_test.go") && otherMux.Match(source) {
			t.Errorf("%s uses http.ServeMux; use routing.Mux", file)
		}
	}
}
