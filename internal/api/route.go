package api

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"ramet/internal/fleet/routing"
	"ramet/internal/project/apikey"
	"ramet/internal/project/audit"
	"ramet/internal/sys/errdefs"
)

// OutcomeOK is the outcome of a request that has succeeded, in the audit log and the metrics.
const OutcomeOK = "ok"

// Route declares one route of any protocol but the native one, whose routes are also described for OpenAPI.
type Route struct {
	// Operation is the route's name in the metrics and the audit log.
	Operation string
	// Pattern is a pattern of http.ServeMux.
	Pattern string
	// Scope is the least that a key needs. It has no default.
	Scope apikey.Scope
	// Routing says which region and node serve the route. It has no default.
	Routing routing.Rule
	// AcceptsToken lets in a sandbox's token. Handle must then act only on Call.Sandbox.
	AcceptsToken bool
	// Unaudited keeps a route that clients poll out of the audit log, except when permission is denied.
	Unaudited bool
	// MayStall lets the request's body pause for any time.
	MayStall bool

	Identify func(*http.Request) (Caller, error)
	Handle   func(*Call) error
	// WriteError writes an error in the protocol's form.
	WriteError func(*Call, *errdefs.Error)
}

// Register adds a route to a mux. It panics if the route does not declare its scope and its routing.
func (s *Services) Register(mux *routing.Mux, route Route) {
	MustDeclareScope(route.Pattern, route.Scope)
	mux.Handle(route.Pattern, route.Routing, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.serve(route, w, r)
	}))
}

// MustDeclareScope panics for a route without a scope, so that such a server cannot start.
func MustDeclareScope(pattern string, scope apikey.Scope) {
	if scope == "" {
		panic(fmt.Sprintf("the route %q does not declare the scope that it needs", pattern))
	}
}

func (s *Services) serve(route Route, w http.ResponseWriter, r *http.Request) {
	began := time.Now()
	w.Header().Set("X-Content-Type-Options", "nosniff")
	caller, err := route.Identify(r)
	if err != nil {
		s.fail(route, &Call{Request: r, out: WithWriteTimeout(w)}, err)
		return
	}

	guarded := s.Guard(w, r, caller.Holder())
	defer guarded.Finish()
	c := &Call{
		Caller:  caller,
		Request: guarded.HTTP,
		out:     WithWriteTimeout(guarded),
		buffers: s.Buffers.Of(caller.Project),
		outcome: OutcomeOK,
	}
	c.bodyHold = c.buffers.Hold()
	defer c.bodyHold.Release()
	defer s.recordCall(route, c, began)

	WatchBody(guarded, c.Request, BodyOptions{MayStall: route.MayStall})
	if err := route.run(c); err != nil {
		s.fail(route, c, err)
	}
}

func (route Route) run(c *Call) error {
	if c.Credential == "" { // A signed credential has been checked against this very route.
		if err := c.Authorize(route.Scope, route.tokenSandbox(c)); err != nil {
			return err
		}
	}
	if _, err := ParseQuery(c.Request); err != nil {
		return err
	}
	return route.Handle(c)
}

// tokenSandbox returns the id of the sandbox whose token a call has shown, if the route accepts tokens.
func (route Route) tokenSandbox(c *Call) string {
	if c.Sandbox == nil || !route.AcceptsToken {
		return ""
	}
	return c.Sandbox.ID
}

func (s *Services) fail(route Route, c *Call, err error) {
	classified := s.Classify(c.Context(), err)
	if c.responded {
		c.Abort(classified)
	}
	c.RecordError(classified)
	route.WriteError(c, classified)
}

func (s *Services) recordCall(route Route, c *Call, began time.Time) {
	target := strings.TrimSpace(c.Request.URL.Path + " " + c.Query("path"))
	if id := route.tokenSandbox(c); id != "" {
		target = "/sandboxes/" + id + target
	}
	scope := route.Scope
	if route.Unaudited {
		scope = apikey.Read
	}
	s.RecordRequest(c.Context(), audit.Entry{
		At:        began,
		Project:   c.Project,
		Actor:     c.Actor(),
		Address:   c.Request.RemoteAddr,
		Operation: route.Operation,
		Target:    target,
		Made:      c.CreatedID,
		Outcome:   string(c.outcome),
	}, scope, c.Request.Method)
}

// RecordRequest counts, logs and audits a request that has ended. A short response has not been sent by then, so a
// change that needs the widest scope is in the stored audit log before its caller hears of it.
func (s *Services) RecordRequest(ctx context.Context, entry audit.Entry, needed apikey.Scope, method string) {
	took := time.Since(entry.At)
	s.Metrics.Observe(entry.Operation, entry.Outcome, took)
	s.Log.Debug("request", "operation", entry.Operation, "target", entry.Target, "project", entry.Project, "actor", entry.Actor, "outcome", entry.Outcome, "took", took)
	if needed != apikey.Read || entry.Outcome == string(errdefs.PermissionDenied) {
		s.Audit.Add(entry)
	}
	if needed == apikey.All && method != http.MethodGet && entry.Outcome == OutcomeOK {
		_ = s.Audit.Sync(ctx) // The next flush tries again, and reports a failure.
	}
}

// Unknown is the handler for a path that a protocol does not have.
func Unknown(c *Call) error {
	return errdefs.New(errdefs.NotFound, "Ramet has no route %.20s %.200s", c.Request.Method, c.Request.URL.Path)
}
