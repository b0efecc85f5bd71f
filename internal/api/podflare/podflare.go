// Package podflare serves the routes that Podflare's client calls. It translates, and has no rules of its own.
//
// A Space is a paused sandbox, and has that sandbox's id.
package podflare

import (
	"io"
	"net/http"
	"strings"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox/session"
	"ramet/internal/sys/errdefs"
)

// Handler serves the paths below /v1.
type Handler struct {
	api.Services
	mux *routing.Mux
}

// object is a response that only one route gives.
type object = map[string]any

// Takes reports whether a request to the API's host is for the Handler.
func Takes(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/v1/") }

var toSpace = routing.Rule{Node: routing.SandboxNode, Region: routing.IDRegion}

// NewHandler returns a Handler with all routes.
func NewHandler(services api.Services) *Handler {
	h := &Handler{Services: services, mux: routing.NewMux()}
	h.mux.Handle("GET /v1/healthz", routing.Health, http.HandlerFunc(h.health))
	h.route("/", "unknown", apikey.Sandboxes, routing.Anywhere, api.Unknown)

	h.route("POST /v1/sandboxes", "createSandbox", apikey.Sandboxes, routing.NewSandbox, h.create)
	h.route("DELETE /v1/sandboxes/{id}", "closeSandbox", apikey.Sandboxes, routing.ToSandbox, h.close)
	h.route("POST /v1/sandboxes/{id}/fork", "forkSandbox", apikey.Sandboxes, routing.ToSandbox, h.fork)
	h.route("POST /v1/sandboxes/{id}/merge_into/{winner}", "promote", apikey.Sandboxes, routing.ToSandbox, h.promote)
	h.route("POST /v1/spaces/{id}/resume", "resumeSpace", apikey.Sandboxes, toSpace, h.resumeSpace)
	h.route("DELETE /v1/spaces/{id}", "deleteSpace", apikey.Sandboxes, toSpace, h.deleteSpace)

	h.route("POST /v1/sandboxes/{id}/exec", "exec", apikey.Sandboxes, routing.ToSandbox, h.inGuest(exec))
	h.route("GET /v1/sandboxes/{id}/replay", "replay", apikey.Sandboxes, routing.ToSandbox, h.inGuest(replay))

	const terminals = "/v1/sandboxes/{id}/pty"
	h.route("POST "+terminals, "startTerminal", apikey.Sandboxes, routing.ToSandbox, h.inGuest(startTerminal))
	h.route("GET "+terminals, "listTerminals", apikey.Sandboxes, routing.ToSandbox, h.inGuest(listTerminals))
	h.route("POST "+terminals+"/{pty}/read", "readTerminal", apikey.Sandboxes, routing.ToSandbox, h.inGuest(readTerminal))
	h.route("GET "+terminals+"/{pty}/attach", "attachTerminal", apikey.Sandboxes, routing.ToSandbox, h.inGuest(attachTerminal))
	h.route("POST "+terminals+"/{pty}/input", "writeTerminal", apikey.Sandboxes, routing.ToSandbox, h.inGuest(writeTerminal))
	h.route("POST "+terminals+"/{pty}/resize", "resizeTerminal", apikey.Sandboxes, routing.ToSandbox, h.inGuest(resizeTerminal))
	h.route("POST "+terminals+"/{pty}/kill", "killTerminal", apikey.Sandboxes, routing.ToSandbox, h.inGuest(killTerminal))
	return h
}

// Match returns the routing of a request.
func (h *Handler) Match(r *http.Request) routing.Match { return h.mux.Match(r) }

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) { h.mux.ServeHTTP(w, r) }

func (h *Handler) route(pattern, operation string, scope apikey.Scope, rule routing.Rule, handle func(*api.Call) error) {
	h.Register(h.mux, api.Route{
		Operation: "podflare." + operation, Pattern: pattern, Handle: handle,
		Scope: scope, Routing: rule,
		Identify: h.IdentifyBearer, WriteError: writeError,
	})
}

// inGuest adapts a handler that works inside the sandbox in the wildcard {id}. It resumes no paused sandbox.
func (h *Handler) inGuest(handle func(*api.Call, *session.Session) error) func(*api.Call) error {
	return func(c *api.Call) error {
		sess, err := h.Sessions.OpenRunning(c.Context(), c.Project, c.PathValue("id"))
		if err != nil {
			return err
		}
		return sess.Explain(handle(c, sess))
	}
}

func (h *Handler) health(w http.ResponseWriter, r *http.Request) {
	if err := h.Pools.Ready(); err != nil {
		http.Error(w, h.Classify(r.Context(), err).Message, http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ok") // The client may have gone.
}

func writeError(c *api.Call, err *errdefs.Error) {
	status := api.Status(err.Code)
	if err.Code == errdefs.SandboxEnded || err.Code == errdefs.SandboxPaused {
		status = http.StatusNotFound
	}
	if status == http.StatusServiceUnavailable || err.Code == errdefs.RateLimited {
		c.Header().Set("Retry-After", "1")
	}
	_ = c.Reply(status, object{"error": err.Message, "code": err.Code}) // It always encodes.
}
