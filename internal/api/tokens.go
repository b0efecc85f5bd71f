package api

import (
	"context"
	"net/http"
	"strings"

	"ramet/internal/api/access"
	"ramet/internal/project/apikey"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// TokenCaller is one who has shown a token or a signature of a grant.
func TokenCaller(record sandbox.Record, grant access.Grant) Caller {
	return Caller{Key: apikey.Key{Project: record.Project}, Sandbox: &record, ObtainedBy: grant.Holder}
}

// Holder is the key with which the caller's access ends, and all that it is given.
func (c Caller) Holder() apikey.Holder {
	if c.Sandbox != nil || c.Credential != "" {
		return c.ObtainedBy
	}
	return c.Key.Holder()
}

func (s *Services) identifyToken(ctx context.Context, token string) (Caller, error) {
	id, _, _ := strings.Cut(token, "_")
	record, err := s.Sandboxes.Find(ctx, id)
	if errdefs.Is(err, errdefs.NotFound) {
		return Caller{}, access.ErrWrong
	}
	if err != nil {
		return Caller{}, err
	}
	grant, err := s.Access.Verify(record, token, access.Grant.AccessToken)
	return TokenCaller(record, grant), err
}

// AccessToken returns a caller's for a sandbox. There is none once that has ended, or for a key that could not do what a token can.
func (s *Services) AccessToken(who Caller, record sandbox.Record) string {
	if record.Token == "" || !who.Scope.Covers(apikey.Sandboxes) {
		return ""
	}
	return s.Access.Issue(record, who.Holder()).AccessToken()
}

// Guard returns a request that is cut off when a holder's key is revoked or expires. It must be finished.
func (s *Services) Guard(w http.ResponseWriter, r *http.Request, holder apikey.Holder) *access.Request {
	guarded := access.Begin(w, r)
	guarded.EndWith(s.Keys, holder)
	return guarded
}

// CutOffCause returns the reason for which a request was cut off, or nil.
func CutOffCause(ctx context.Context) error {
	if cause := context.Cause(ctx); errdefs.Is(cause, errdefs.Unauthenticated) {
		return cause
	}
	return nil
}
