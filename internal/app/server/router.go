package server

import (
	"net/http"
	"time"

	"ramet/internal/api"
	"ramet/internal/api/dashboard"
	"ramet/internal/api/e2b"
	"ramet/internal/api/mcp"
	"ramet/internal/api/native"
	"ramet/internal/api/podflare"
	"ramet/internal/api/portproxy"
	"ramet/internal/fleet/region"
	"ramet/internal/sandbox"
)

// livePath answers whenever the server runs, even without its database.
const livePath = "/livez"

// router gives each request on the one port to its protocol.
type router struct {
	domain   portproxy.Domain
	ports    *portproxy.Handler
	e2b      *e2b.Handler
	mcp      *mcp.Handler
	services api.Services
}

func newRouter(services api.Services) *router {
	r := &router{services: services, domain: services.Domain, e2b: e2b.NewHandler(services)}
	own, forPodflare, pages := native.Handler(services), podflare.Handler(services), dashboard.Handler(services)
	r.mcp = mcp.NewHandler(services, r.front(own))
	r.ports = portproxy.NewHandler(services.Domain, services.Sandboxes, services.Public, services.Access, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if id := request.Header.Get(region.AttemptHeader); id != "" {
			wait, _ := time.ParseDuration(request.Header.Get(region.QueueHeader)) // Without one, it is the usual.
			request = request.WithContext(sandbox.WithAttempt(request.Context(), sandbox.Attempt{ID: id[:min(len(id), 64)], QueueTimeout: wait}))
		}
		switch {
		case request.URL.Path == livePath:
			w.WriteHeader(http.StatusOK)
		case request.Header.Get(region.ProbeHeader) != "":
			r.e2b.ServeProbe(w, request)
		case e2b.Takes(request):
			r.e2b.ServeHTTP(w, request)
		case podflare.Takes(request):
			forPodflare.ServeHTTP(w, request)
		case mcp.Takes(request):
			r.mcp.ServeHTTP(w, request)
		case dashboard.Takes(request):
			pages.ServeHTTP(w, request)
		default:
			own.ServeHTTP(w, request)
		}
	}))
	return r
}

// front has a node pass on the requests that are another's.
func (r *router) front(local http.Handler) http.Handler {
	return r.services.Fleet.Front(r.locate, local)
}

func (r *router) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if request.URL.Path == "/healthz" && r.services.Region != "" {
		w.Header().Set(region.Header, string(r.services.Region))
	}
	if id, port := r.domain.Site(request.Host); e2b.HasPort(port) {
		r.e2b.ServeSite(w, request, id, port)
	} else {
		r.ports.ServeHTTP(w, request)
	}
}

func (r *router) Close() {
	r.mcp.Close()
	r.e2b.Close()
	r.ports.Close()
}
