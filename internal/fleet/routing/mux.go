package routing

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Mux is an http.ServeMux whose routes each have a Rule.
type Mux struct {
	handlers http.ServeMux
	routes   map[string]route
}

type route struct {
	rule Rule
	// subjectIndex is the place of the first wildcard among the path's segments, or -1.
	subjectIndex int
}

// NewMux returns a Mux without routes.
func NewMux() *Mux { return &Mux{routes: make(map[string]route)} }

// Handle adds a route. Like http.ServeMux it panics on a mistake, which here includes a rule that is not complete.
func (m *Mux) Handle(pattern string, rule Rule, handler http.Handler) {
	segments := strings.Split(pattern, "/")
	subjectIndex := slices.IndexFunc(segments, func(segment string) bool { return strings.HasPrefix(segment, "{") })
	switch {
	case rule.Node == "":
		panic(fmt.Sprintf("the route %q does not declare which node serves it", pattern))
	case rule.Region == "":
		panic(fmt.Sprintf("the route %q does not declare which region serves it", pattern))
	case rule.needsSubject() && rule.Subject == nil && subjectIndex < 0:
		panic(fmt.Sprintf("the rule of the route %q needs a subject, and the pattern has no wildcard", pattern))
	}
	m.handlers.Handle(pattern, handler)
	m.routes[pattern] = route{rule: rule, subjectIndex: subjectIndex}
}

func (r Rule) needsSubject() bool {
	return slices.Contains([]Node{NamedNode, SandboxNode, SandboxIDNode, MountsNode}, r.Node) ||
		slices.Contains([]Region{IDRegion, SandboxRegion, SnapshotRegion, SignerRegion}, r.Region)
}

func (m *Mux) ServeHTTP(w http.ResponseWriter, r *http.Request) { m.handlers.ServeHTTP(w, r) }

// Handler is that of http.ServeMux.
func (m *Mux) Handler(r *http.Request) (handler http.Handler, pattern string) {
	return m.handlers.Handler(r)
}

// Match is the rule of a request's route, with the request's subject.
type Match struct {
	Rule    Rule
	Subject string
}

// Match looks up a request's route. Any node can refuse a request that has none.
func (m *Mux) Match(r *http.Request) Match {
	_, pattern := m.handlers.Handler(r)
	found, exists := m.routes[pattern]
	if !exists {
		return Match{Rule: Anywhere}
	}
	return Match{Rule: found.rule, Subject: found.subjectOf(r)}
}

func (r route) subjectOf(request *http.Request) string {
	if r.rule.Subject != nil {
		return r.rule.Subject(request)
	}
	segments := strings.Split(request.URL.EscapedPath(), "/")
	if r.subjectIndex < 0 || r.subjectIndex >= len(segments) {
		return ""
	}
	subject, _ := url.PathUnescape(segments[r.subjectIndex]) // EscapedPath returns only valid escapes.
	return subject
}
