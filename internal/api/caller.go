package api

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"ramet/internal/api/access"
	"ramet/internal/project/apikey"
	"ramet/internal/project/audit"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Caller is who makes a request: the holder of a key, of a sandbox's token, or of a signed credential.
type Caller struct {
	// Key is the caller's key. For a token or a signed credential, only its Project counts.
	apikey.Key
	// Sandbox is set if the caller has shown a token, which opens only this sandbox.
	Sandbox *sandbox.Record
	// Credential names a signed credential, such as an upload's URL, that opens only the route which has checked it.
	Credential string
	// ObtainedBy is the key that obtained the token or the credential.
	ObtainedBy apikey.Holder
	// Origin is the server's URL, as the caller has reached it.
	Origin string
}

// TokenCaller returns a caller who has shown a token or a signature of a grant.
func TokenCaller(record sandbox.Record, grant access.Grant) Caller {
	return Caller{Key: apikey.Key{Project: record.Project}, Sandbox: &record, ObtainedBy: grant.Holder}
}

func (c Caller) hasKey() bool { return c.Sandbox == nil && c.Credential == "" }

// Holder returns the key with which the caller's access ends, and with it all that the caller is given.
func (c Caller) Holder() apikey.Holder {
	if c.hasKey() {
		return c.Key.Holder()
	}
	return c.ObtainedBy
}

// Actor returns the caller's name in the audit log.
func (c Caller) Actor() string {
	if c.Sandbox != nil {
		return "token:" + c.Sandbox.ID
	}
	return cmp.Or(c.Credential, c.ID, "admin")
}

// Authorize keeps a key to its scope, and a token to its own sandbox. The argument idOrName is the sandbox of a
// route that accepts tokens, and is empty for any other route.
func (c Caller) Authorize(needed apikey.Scope, idOrName string) error {
	if c.Sandbox == nil {
		if !c.Scope.Covers(needed) {
			return errdefs.New(errdefs.PermissionDenied, "this key has the scope %q, and the request needs %q", c.Scope, needed)
		}
		return nil
	}
	if idOrName == "" || (idOrName != c.Sandbox.ID && idOrName != c.Sandbox.Name) {
		return errdefs.New(errdefs.PermissionDenied, "this token opens only the commands, code, files and ports of sandbox %s", c.Sandbox.ID)
	}
	return nil
}

// AuthorizeAdmin lets only an admin key through.
func (c Caller) AuthorizeAdmin() error {
	if !c.Admin {
		return errdefs.New(errdefs.PermissionDenied, "this takes an admin key")
	}
	return nil
}

// AuthorizeProject keeps any key but an admin's to its own project.
func (c Caller) AuthorizeProject(project string) error {
	if c.Project == project {
		return nil
	}
	return c.AuthorizeAdmin()
}

// Bearer returns a request's bearer token, if it has one.
func Bearer(r *http.Request) string {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(secret)
}

// Identify authenticates a key or a sandbox's token, and admits the request.
func (s *Services) Identify(r *http.Request, secret string) (Caller, error) {
	caller, err := s.authenticate(r.Context(), secret)
	if err != nil {
		return Caller{}, s.Reject(r, err)
	}
	return s.Admit(r, caller)
}

// IdentifyBearer is Identify for the request's bearer token.
func (s *Services) IdentifyBearer(r *http.Request) (Caller, error) { return s.Identify(r, Bearer(r)) }

func (s *Services) authenticate(ctx context.Context, secret string) (Caller, error) {
	if !sandbox.IsToken(secret) {
		key, err := s.Keys.Authenticate(ctx, secret)
		return Caller{Key: key}, err
	}
	id, _, _ := strings.Cut(secret, "_")
	record, err := s.Sandboxes.Find(ctx, id)
	if errdefs.Is(err, errdefs.NotFound) {
		return Caller{}, access.ErrWrong
	}
	if err != nil {
		return Caller{}, err
	}
	grant, err := s.Access.Verify(record, secret, access.Grant.AccessToken)
	return TokenCaller(record, grant), err
}

// Admit counts an authenticated request against its project's rate limit. It returns the caller even with an error.
// Admin keys are exempt, since they must be able to lift the limit.
func (s *Services) Admit(r *http.Request, caller Caller) (Caller, error) {
	caller.Origin = "http://" + r.Host
	if r.TLS != nil || s.Domain.Secure {
		caller.Origin = "https://" + r.Host
	}
	if caller.Admin {
		return caller, nil
	}
	if err := s.Quotas.Request(caller.Project, !caller.hasKey()); err != nil {
		return caller, s.Reject(r, err)
	}
	return caller, nil
}

// Reject records a request that was not let in, and returns the reason.
func (s *Services) Reject(r *http.Request, reason error) error {
	code := errdefs.From(reason).Code
	if code == errdefs.Unauthenticated {
		s.Audit.Add(audit.Entry{At: time.Now(), Address: r.RemoteAddr, Operation: "authenticate", Target: r.URL.Path, Outcome: string(code)})
	}
	s.Metrics.Observe("authenticate", string(code), 0)
	return reason
}

// GrantFor returns the grant from which a caller's tokens for a sandbox come. Every description of a sandbox gets its
// tokens here. There is no grant once the sandbox has ended, or for a key that could not do what a token can.
func (s *Services) GrantFor(caller Caller, record sandbox.Record) (grant access.Grant, granted bool) {
	if record.Token == "" || !caller.Scope.Covers(apikey.Sandboxes) {
		return access.Grant{}, false
	}
	return s.Access.Issue(record, caller.Holder()), true
}

// Guard wraps a request so that it is cut off when a holder's key is revoked or expires. The result must be finished.
func (s *Services) Guard(w http.ResponseWriter, r *http.Request, holder apikey.Holder) *access.Request {
	guarded := access.Begin(w, r)
	guarded.EndWith(s.Keys, holder)
	return guarded
}

// CutOffCause returns the reason for which a guarded request was cut off, or nil.
func CutOffCause(ctx context.Context) error {
	if cause := context.Cause(ctx); errdefs.Is(cause, errdefs.Unauthenticated) {
		return cause
	}
	return nil
}
