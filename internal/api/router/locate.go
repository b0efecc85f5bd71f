package router

import (
	"fmt"
	"net/http"
	"strings"

	"ramet/internal/api/e2b"
	"ramet/internal/fleet"
	"ramet/internal/fleet/routing"
	"ramet/internal/sandbox"
)

// locate turns a route's rule into the fleet's target. It checks nothing, since the node that serves the request does.
func (r *Router) locate(request *http.Request) fleet.Target {
	if id, port := r.services.Domain.Site(request.Host); port != 0 {
		return fleet.Target{Sandbox: id}
	}
	match := r.Match(request)
	rule, subject := match.Rule, match.Subject
	if subject == "" && rule.FindSubject != nil {
		subject = rule.FindSubject(request)
	}
	switch rule.Node {
	case routing.AnyNode:
		return fleet.Target{}
	case routing.ThisNode:
		return fleet.Target{NeedsNoLease: true}
	case routing.LeaderNode:
		return fleet.Target{Pin: fleet.Leader, CreatesPin: true}
	case routing.NamedNode:
		return fleet.Target{Node: subject}
	case routing.SandboxIDNode:
		return fleet.Target{Sandbox: subject}
	case routing.SandboxNode:
		return r.sandboxTarget(request, rule, subject)
	case routing.MountsNode:
		project, _ := r.projectOf(request)
		return fleet.Target{Project: project, Sandbox: subject, Pin: fleet.Volumes}
	case routing.VolumesNode:
		return r.pinnedTarget(request, rule, fleet.Volumes)
	case routing.BuildsNode:
		return r.pinnedTarget(request, rule, fleet.Builds)
	}
	panic(fmt.Sprintf("a route asks for the node %q, which the router does not know", rule.Node))
}

func (r *Router) sandboxTarget(request *http.Request, rule routing.Rule, idOrName string) fleet.Target {
	project, hasKey := r.projectOf(request)
	target := fleet.Target{Project: project, Sandbox: idOrName, IfLost: rule.IfNodeLost}
	if rule.States != nil && hasKey {
		target.Takes = func() []sandbox.Ref { return rule.States(request) }
	}
	return target
}

func (r *Router) pinnedTarget(request *http.Request, rule routing.Rule, pin string) fleet.Target {
	project, hasKey := r.projectOf(request)
	return fleet.Target{Project: project, Pin: pin, CreatesPin: rule.AssignsNode && hasKey}
}

// projectOf returns the project that a request claims to be of, and whether a key proves that.
func (r *Router) projectOf(request *http.Request) (project string, hasKey bool) {
	secret := e2b.KeyOf(request)
	if key, err := r.services.Keys.Authenticate(request.Context(), secret); err == nil {
		return key.Project, true
	}
	if !sandbox.IsToken(secret) {
		return e2b.ProjectOf(request), false
	}
	id, _, _ := strings.Cut(secret, "_")
	record, _ := r.services.Sandboxes.Find(request.Context(), id) // Without the record, the request is refused.
	return record.Project, false
}
