// Package e2b serves E2B's protocols: its control plane, and the two servers that its clients expect inside a sandbox.
//
// It translates, and has no life cycle of its own. All that it keeps is the logs of recent builds, and the address
// from which each new code context was made.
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

// Handler serves all of E2B's protocols. The routes of each subject are on a type of their own that embeds it.
type Handler struct {
	api.Services
	control     *routing.Mux
	envd        *routing.Mux
	interpreter *routing.Mux

	builds      *builds
	newContexts newContexts
	// guesses bounds the work, in hashes, that strangers can cause with wrong signatures.
	guesses *rate.Limiter
}

// NewHandler returns a Handler with all routes. It must be closed.
func NewHandler(services api.Services) *Handler {
	h := &Handler{
		Services:    services,
		control:     routing.NewMux(),
		envd:        routing.NewMux(),
		interpreter: routing.NewMux(),
		builds:      newBuilds(maxAllLogBytes),
		guesses:     rate.NewLimiter(guessesPerSecond, guessesPerSecond),
	}
	sandboxRoutes{h}.register()
	listRoutes{h}.register()
	snapshotRoutes{h}.register()
	templateRoutes{h}.register()
	buildRoutes{h}.register()
	volumeRoutes{h}.register()
	secretRoutes{h}.register()
	h.route("/", "unknown", apikey.Read, routing.Anywhere, api.Unknown)

	registerProcesses(h)
	registerFilesystem(h)
	registerFiles(h)
	interpreterRoutes{h}.register()
	h.registerHealthAndFallback(h.envd)
	h.registerHealthAndFallback(h.interpreter)
	return h
}

// Close ends the builds in progress.
func (h *Handler) Close() { h.builds.close() }

// firstSegments begin the paths of the control plane, which have no common prefix.
var firstSegments = []string{"sandboxes", "snapshots", "templates", "volumes", "volumecontent", "secrets", "teams", "v2", "v3"}

// Takes reports whether a request to the API's host is for the Handler.
func Takes(r *http.Request) bool { return isForInside(r) || isControlPath(r.URL.Path) }

func isControlPath(path string) bool {
	first, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return slices.Contains(firstSegments, first)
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
	portText := cmp.Or(r.Header.Get(portHeader), strconv.Itoa(envdPort))
	port, _ := strconv.ParseUint(portText, 10, 16) // ServeSite refuses what an error leaves.
	h.ServeSite(w, r, sandboxIDOf(r), uint16(port))
}

// KeyOf returns a request's key, from either header.
func KeyOf(r *http.Request) string { return cmp.Or(r.Header.Get("X-API-Key"), api.Bearer(r)) }

func (h *Handler) identifyKey(r *http.Request) (api.Caller, error) { return h.Identify(r, KeyOf(r)) }

// controlRoute declares a route of the control plane, which takes a key.
func (h *Handler) controlRoute(pattern, operation string, scope apikey.Scope, rule routing.Rule, handle func(*api.Call) error) api.Route {
	return api.Route{
		Operation: "e2b." + operation, Pattern: pattern, Handle: handle,
		Scope: scope, Routing: rule,
		Identify: h.identifyKey, WriteError: writeError,
	}
}

// route adds a route to the control plane.
func (h *Handler) route(pattern, operation string, scope apikey.Scope, rule routing.Rule, handle func(*api.Call) error) {
	h.Register(h.control, h.controlRoute(pattern, operation, scope, rule, handle))
}

// errorStatus returns the status that E2B gives an error.
func errorStatus(err *errdefs.Error) int {
	switch err.Code {
	case errdefs.SandboxEnded:
		return http.StatusNotFound
	case errdefs.StateLost:
		return http.StatusPreconditionFailed // The clients take a 409 for "paused already".
	case errdefs.GuestFailed:
		return http.StatusInternalServerError // 502 would say that the sandbox is gone.
	default:
		return api.Status(err.Code)
	}
}

func setRetryHeader(c *api.Call, err *errdefs.Error) {
	switch err.Code {
	case errdefs.RateLimited, errdefs.Unavailable, errdefs.ImageUnavailable, errdefs.Stopping:
		c.Header().Set("Retry-After", "1")
	default:
		c.Header().Set("Should-Retry", "false")
	}
}

func writeError(c *api.Call, err *errdefs.Error) {
	setRetryHeader(c, err)
	status := errorStatus(err)
	_ = c.Reply(status, object{"code": status, "message": err.Message}) // It always encodes.
}

// replyPage responds with up to limit records. The caller has asked for one more, which shows that another page follows.
func replyPage[Record, Item any](c *api.Call, found []Record, limit int, cursor func(Record) string, describe func(Record) Item) error {
	page, more := api.CutPage(found, limit)
	if more {
		c.Header().Set("X-Next-Token", cursor(page[limit-1]))
	}
	return c.Reply(http.StatusOK, api.Map(page, describe))
}

func pageSize(c *api.Call) (int, error) {
	limit, err := c.QueryInt("limit", 1, 100, 100)
	return int(limit), err
}

func isFalse(option *bool) bool { return option != nil && !*option }

// object is a response that only one route gives.
type object = map[string]any
