// Package e2b serves E2B's protocols: its control plane, and what its clients expect inside a sandbox.
//
// It translates, and has no life cycle of its own. All that it keeps is the logs of recent builds, and who has just made a context.
package e2b

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/time/rate"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/sys/errdefs"
)

// envdVersion tells clients which features they may use.
const envdVersion = "0.6.13"

// Handler serves all of them.
type Handler struct {
	api.Services
	control, envd, interpreter *routing.Mux
	builds                     *builds
	newContexts                newContexts
	// guesses bounds the work that strangers cause with signatures, in hashes.
	guesses *rate.Limiter
}

// NewHandler returns one, which must be closed.
func NewHandler(services api.Services) *Handler {
	h := &Handler{
		Services: services, control: routing.NewMux(), envd: routing.NewMux(), interpreter: routing.NewMux(),
		builds: newBuilds(), guesses: rate.NewLimiter(guessesPerSecond, guessesPerSecond),
	}
	h.routeSandboxes()
	h.routeLists()
	h.routeSnapshots()
	h.routeTemplates()
	h.routeBuilds()
	h.routeVolumes()
	h.routeSecrets()
	h.routeProcesses()
	h.routeFilesystem()
	h.routeFiles()
	h.routeInterpreter()
	h.route("/", "unknown", apikey.Read, routing.Anywhere, api.Unknown)
	for _, mux := range []*routing.Mux{h.envd, h.interpreter} {
		mux.Handle("GET /health", h.insideRule(), http.HandlerFunc(h.health))
		h.Register(mux, api.Route{
			Operation: "e2b.unknown", Pattern: "/", Handle: api.Unknown,
			Scope: apikey.Read, AcceptsToken: true, Routing: h.insideRule(),
			Identify: h.identifyToken, WriteError: refuse,
		})
	}
	return h
}

// Close ends the builds in progress.
func (h *Handler) Close() { h.builds.close() }

var firstParts = []string{"sandboxes", "snapshots", "templates", "volumes", "volumecontent", "secrets", "teams", "v2", "v3"}

// Takes reports whether a request to the API's host is for this handler.
func Takes(r *http.Request) bool {
	first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	return isForInside(r) || slices.Contains(firstParts, first)
}

// Match returns the routing of a request.
func (h *Handler) Match(r *http.Request) routing.Match {
	if isForInside(r) {
		return routing.Match{Rule: h.insideRule(), Subject: sandboxIDOf(r)}
	}
	return h.control.Match(r)
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !isForInside(r) {
		h.control.ServeHTTP(w, r)
		return
	}
	port, _ := strconv.ParseUint(cmp.Or(r.Header.Get(portHeader), strconv.Itoa(envdPort)), 10, 16) // Zero is refused.
	h.ServeSite(w, r, r.Header.Get(idHeader), uint16(port))
}

// KeyOf returns a request's, from either header.
func KeyOf(r *http.Request) string { return cmp.Or(r.Header.Get("X-API-Key"), api.Bearer(r)) }

// controlRoute declares a route of the control plane, which takes a key.
func (h *Handler) controlRoute(pattern, operation string, scope apikey.Scope, rule routing.Rule, handle func(*api.Call) error) api.Route {
	return api.Route{
		Operation: "e2b." + operation, Pattern: pattern, Handle: handle,
		Scope: scope, Routing: rule,
		Identify: h.identifyKey, WriteError: refuse,
	}
}

func (h *Handler) identifyKey(r *http.Request) (api.Caller, error) { return h.Identify(r, KeyOf(r)) }

// route adds a route to the control plane.
func (h *Handler) route(pattern, operation string, scope apikey.Scope, rule routing.Rule, handle func(*api.Call) error) {
	h.Register(h.control, h.controlRoute(pattern, operation, scope, rule, handle))
}

type failure struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func failureOf(c *api.Call, err *errdefs.Error) failure {
	f := failure{api.Status(err.Code), err.Message}
	switch err.Code {
	case errdefs.SandboxEnded:
		f.Code = http.StatusNotFound
	case errdefs.StateLost:
		f.Code = http.StatusPreconditionFailed // The clients take a 409 for "paused already".
	case errdefs.GuestFailed:
		f.Code = http.StatusInternalServerError // 502 would say that the sandbox is gone.
	case errdefs.RateLimited, errdefs.Unavailable, errdefs.Stopping:
		c.Header().Set("Retry-After", "1")
		return f
	default:
	}
	c.Header().Set("Should-Retry", "false")
	return f
}

func refuse(c *api.Call, err *errdefs.Error) {
	f := failureOf(c, err)
	_ = c.Reply(f.Code, f) // It always encodes.
}

// pageOf answers with up to limit of what was found, which has one more if there is another page.
func pageOf[Record, Item any](c *api.Call, found []Record, limit int, id func(Record) string, describe func(Record) Item) error {
	if len(found) > limit {
		found = found[:limit]
		c.Header().Set("X-Next-Token", id(found[limit-1]))
	}
	return c.Reply(http.StatusOK, api.Map(found, describe))
}

func pageSize(c *api.Call) (int, error) {
	limit, err := c.QueryInt("limit", 1, 100, 100)
	return int(limit), err
}

func isFalse(option *bool) bool { return option != nil && !*option }

// object is an answer that only one route gives.
type object = map[string]any
