// Package api has what the three protocols share: the services that they translate to, who a caller is,
// the account of each request, and the care that streams need.
package api

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"ramet/internal/api/access"
	"ramet/internal/api/metrics"
	"ramet/internal/api/portproxy"
	"ramet/internal/fleet"
	"ramet/internal/fleet/region"
	"ramet/internal/image/imagecache"
	"ramet/internal/image/template"
	"ramet/internal/network/controller"
	"ramet/internal/project/apikey"
	"ramet/internal/project/audit"
	"ramet/internal/project/events"
	"ramet/internal/project/fairshare"
	"ramet/internal/project/quota"
	"ramet/internal/project/secrets"
	"ramet/internal/project/usage"
	"ramet/internal/sandbox"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/artifact"
	"ramet/internal/storage/backup"
	"ramet/internal/storage/volume"
	"ramet/internal/sys/errdefs"
)

// Services are what the protocols translate to.
type Services struct {
	Sandboxes    *sandbox.Manager
	Network      *controller.Service
	Images       *imagecache.Library
	Templates    *template.Catalog
	Keys         *apikey.KeyStore
	Access       *access.Issuer
	Vault        *secrets.Vault
	Quotas       *quota.Ledger
	Buffers      *fairshare.Buffers
	Volumes      *volume.Service
	Artifacts    *artifact.Service
	Archive      archive.Mover
	Fleet        fleet.Service
	Backups      *backup.Source
	Events       *events.Service
	Audit        *audit.Log
	Usage        *usage.Meter
	UsageSources usage.Sources
	Metrics      *metrics.Metrics
	// MetricsKey, if set, opens only /metrics.
	MetricsKey string
	Domain     portproxy.Domain
	Public     portproxy.PublicPolicy
	Region     region.Name
	Log        *slog.Logger
}

// Caller is who makes a request.
type Caller struct {
	apikey.Key
	// Sandbox is set for a sandbox's token.
	Sandbox *sandbox.Record
	// Origin is the server's URL as the caller has it.
	Origin string
	// Credential names another thing that has let it in, such as a signed URL.
	Credential string
	// ObtainedBy is the key that obtained the token or the pass.
	ObtainedBy apikey.Holder
}

// Actor is the caller's name in the audit log.
func (c Caller) Actor() string {
	if c.Sandbox != nil {
		return "token:" + c.Sandbox.ID
	}
	return cmp.Or(c.Credential, c.ID, "admin")
}

// Authorize keeps a key to its scope, and a token to the inside of its own sandbox. inside is empty for any other route.
func (c Caller) Authorize(needed apikey.Scope, inside string) error {
	if c.Sandbox == nil && !c.Scope.Covers(needed) {
		return errdefs.New(errdefs.PermissionDenied, "this key has the scope %q, and the request needs %q", c.Scope, needed)
	} else if c.Sandbox != nil && (inside == "" || (inside != c.Sandbox.ID && inside != c.Sandbox.Name)) {
		return errdefs.New(errdefs.PermissionDenied, "this token opens only the commands, code, files and ports of sandbox %s", c.Sandbox.ID)
	}
	return nil
}

// Bearer returns a request's token, if it has one.
func Bearer(r *http.Request) string {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(secret)
}

// Identify takes a key or a sandbox's token.
func (s *Services) Identify(r *http.Request, secret string) (who Caller, err error) {
	if sandbox.IsToken(secret) {
		who, err = s.identifyToken(r.Context(), secret)
	} else {
		who.Key, err = s.Keys.Authenticate(r.Context(), secret)
	}
	return s.Admit(r, who, err)
}

// Admit records a stranger, or counts a caller's request. It spares admin keys, which must be able to lift the limit.
func (s *Services) Admit(r *http.Request, who Caller, err error) (Caller, error) {
	if who.Origin = "http://" + r.Host; r.TLS != nil || s.Domain.Secure {
		who.Origin = "https://" + r.Host
	}
	if errdefs.Is(err, errdefs.Unauthenticated) {
		s.Audit.Add(audit.Entry{At: time.Now(), Address: r.RemoteAddr, Operation: "authenticate", Target: r.URL.Path, Outcome: string(errdefs.Unauthenticated)})
	} else if err == nil && !who.Admin {
		err = s.Quotas.Request(who.Project, who.Sandbox != nil || who.Credential != "")
	}
	if err != nil {
		s.Metrics.Observe("authenticate", string(errdefs.From(err).Code), 0)
	}
	return who, err
}

// RecordRequest counts, logs and audits a request that has ended. A short answer has not left by then.
func (s *Services) RecordRequest(ctx context.Context, entry audit.Entry, needed apikey.Scope, method string) {
	took := time.Since(entry.At)
	s.Metrics.Observe(entry.Operation, entry.Outcome, took)
	s.Log.Debug("request", "operation", entry.Operation, "target", entry.Target, "project", entry.Project, "actor", entry.Actor, "outcome", entry.Outcome, "took", took)
	if needed != apikey.Read || entry.Outcome == string(errdefs.PermissionDenied) {
		s.Audit.Add(entry)
	}
	if needed == apikey.All && method != http.MethodGet && entry.Outcome == "ok" {
		_ = s.Audit.Flush(ctx, true) // The next flush tries again, and reports it.
	}
}

// Classify returns what a caller is told. What went wrong on the host is for the operator.
func (s *Services) Classify(ctx context.Context, err error) *errdefs.Error {
	if cause := CutOffCause(ctx); cause != nil {
		err = cause
	}
	classified := errdefs.From(err)
	if classified.Code == errdefs.Internal {
		if ctx.Err() == nil {
			s.Log.Error("a request failed", "error", err)
		}
		classified.Message = "the server failed; its log says why"
	}
	return classified
}

// Status returns the usual one for a class of errors.
func Status(code errdefs.Code) int { return statuses[code] }

var statuses = map[errdefs.Code]int{
	errdefs.Invalid:          http.StatusBadRequest,
	errdefs.CommandNotFound:  http.StatusBadRequest,
	errdefs.Unauthenticated:  http.StatusUnauthorized,
	errdefs.PermissionDenied: http.StatusForbidden,
	errdefs.NotFound:         http.StatusNotFound,
	errdefs.Conflict:         http.StatusConflict,
	errdefs.SandboxPaused:    http.StatusConflict,
	errdefs.StateLost:        http.StatusConflict,
	errdefs.BadSnapshot:      http.StatusConflict,
	errdefs.OutputDropped:    http.StatusGone,
	errdefs.SandboxEnded:     http.StatusGone,
	errdefs.TooLarge:         http.StatusRequestEntityTooLarge,
	errdefs.LimitReached:     http.StatusTooManyRequests,
	errdefs.RateLimited:      http.StatusTooManyRequests,
	errdefs.Internal:         http.StatusInternalServerError,
	errdefs.GuestFailed:      http.StatusBadGateway,
	errdefs.Unavailable:      http.StatusServiceUnavailable,
	errdefs.Stopping:         http.StatusServiceUnavailable,
	errdefs.NoSpace:          http.StatusInsufficientStorage,
}

// Map never returns nil, which JSON would show as null.
func Map[From, To any](all []From, describe func(From) To) []To {
	described := make([]To, len(all))
	for i, one := range all {
		described[i] = describe(one)
	}
	return described
}
