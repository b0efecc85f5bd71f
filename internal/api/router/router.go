// Package router puts the front ends behind one port. It picks the protocol of each request, and tells a node of a
// fleet, or an edge, where the request's route has asked to be served.
package router

import (
	"net/http"

	"ramet/internal/api"
	"ramet/internal/api/dashboard"
	"ramet/internal/api/e2b"
	"ramet/internal/api/mcp"
	"ramet/internal/api/native"
	"ramet/internal/api/podflare"
	"ramet/internal/api/portproxy"
	"ramet/internal/fleet"
	"ramet/internal/fleet/routing"
)

// frontEnd serves one protocol.
type frontEnd interface {
	http.Handler
	// Match returns what the route of a request has declared.
	Match(*http.Request) routing.Match
}

// Router serves the requests that belong on this node.
type Router struct {
	services  api.Services
	native    *native.Handler
	e2b       *e2b.Handler
	podflare  *podflare.Handler
	mcp       *mcp.Handler
	dashboard *dashboard.Handler
	ports     *portproxy.Handler
}

// New returns a Router, which must be closed.
func New(services api.Services) *Router {
	r := &Router{
		services:  services,
		native:    native.NewHandler(services),
		e2b:       e2b.NewHandler(services),
		podflare:  podflare.NewHandler(services),
		dashboard: dashboard.NewHandler(services),
	}
	r.mcp = mcp.NewHandler(services, r.Front(r.native))
	r.ports = portproxy.NewHandler(services.Domain, services.Engine, services.Public, services.Access, http.HandlerFunc(r.serveAPI))
	return r
}

// Routes returns Match for a program that serves no route by itself, such as an edge.
func Routes() func(*http.Request) routing.Match {
	r := New(api.Services{Fleet: fleet.SingleMachine{}})
	r.Close()
	return r.Match
}

// Close ends the work that the front ends do in the background.
func (r *Router) Close() {
	r.mcp.Close()
	r.e2b.Close()
	r.ports.Close()
}

// Front returns a handler that forwards the requests which belong on another node, and gives the rest to local.
func (r *Router) Front(local http.Handler) http.Handler {
	return r.services.Fleet.Front(r.locate, local)
}

// Match returns the routing of a request to the API's host.
func (r *Router) Match(request *http.Request) routing.Match {
	return r.frontEndOf(request).Match(request)
}

func (r *Router) frontEndOf(request *http.Request) frontEnd {
	switch {
	case e2b.Takes(request):
		return r.e2b
	case podflare.Takes(request):
		return r.podflare
	case mcp.Takes(request):
		return r.mcp
	case dashboard.Takes(request):
		return r.dashboard
	}
	return r.native
}

func (r *Router) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if request.URL.Path == "/healthz" && r.services.Region != "" {
		w.Header().Set(routing.RegionHeader, string(r.services.Region)) // An edge checks that it has reached the right region.
	}
	if id, port := r.services.Domain.Site(request.Host); e2b.HasPort(port) {
		r.e2b.ServeSite(w, request, id, port)
		return
	}
	r.ports.ServeHTTP(w, request)
}

// serveAPI serves a request that is not for a port URL.
func (r *Router) serveAPI(w http.ResponseWriter, request *http.Request) {
	if request.Header.Get(routing.ProbeHeader) != "" {
		r.e2b.ServeProbe(w, request)
		return
	}
	r.frontEndOf(request).ServeHTTP(w, request)
}
