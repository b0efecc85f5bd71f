// Package native serves Ramet's own HTTP API. It translates, and has no rules of its own.
//
// The OpenAPI document is derived from the types in this package.
package native

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"ramet/internal/api/ports"
	"ramet/internal/artifact"
	"ramet/internal/audit"
	"ramet/internal/backup"
	"ramet/internal/coldstore"
	"ramet/internal/events"
	"ramet/internal/fault"
	"ramet/internal/keys"
	"ramet/internal/library"
	"ramet/internal/metrics"
	"ramet/internal/network"
	"ramet/internal/quota"
	"ramet/internal/sandbox"
	"ramet/internal/template"
	"ramet/internal/usage"
	"ramet/internal/volume"
)

const (
	prefix       = "/api/v1"
	documentPath = prefix + "/openapi"

	maxJSONBody = 4 << 20
	// stallLimit is how long a client may leave a body unsent or unread.
	stallLimit = time.Minute
)

// Services are what the API translates to.
type Services struct {
	Sandboxes    *sandbox.Manager
	Network      *network.Service
	Images       *library.Library
	Templates    *template.Catalog
	Keys         *keys.Ring
	Quotas       *quota.Ledger
	Volumes      *volume.Service
	Artifacts    *artifact.Service
	Archive      *coldstore.Archive
	Backups      *backup.Source
	Events       *events.Service
	Audit        *audit.Log
	Usage        *usage.Meter
	UsageSources usage.Sources
	Metrics      *metrics.Metrics
	// MetricsKey, if set, opens only /metrics.
	MetricsKey string
	Domain     ports.Domain
	Log        *slog.Logger
}

type server struct {
	Services
	api huma.API
}

// Handler serves the API, /healthz, /metrics and the links to artifacts.
func Handler(services Services) http.Handler {
	mux := http.NewServeMux()
	s := &server{Services: services}
	s.register(mux)
	mux.HandleFunc("GET "+metricsPath, s.serveMetrics)
	mux.HandleFunc("GET "+linkPrefix+"{artifact}/{name}", s.serveLink)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// What a sandbox wrote must never be taken for a page of this origin.
		w.Header().Set("X-Content-Type-Options", "nosniff")
		r, err := s.authenticate(r)
		if err == nil {
			err = s.countRequest(r.Context())
		} else if fault.Is(err, fault.Unauthenticated) {
			s.Audit.Add(audit.Entry{At: time.Now(), Address: r.RemoteAddr, Operation: "authenticate", Target: r.URL.Path, Outcome: string(fault.Unauthenticated)})
		}
		if err != nil {
			writeError(w, s.refusal(r.Context(), err))
			return
		}
		if handler, pattern := mux.Handler(r); pattern == "" {
			unrouted(w, r, handler)
			return
		}
		r.Header.Del("Content-Type") // The route says what the body is, whatever curl -d claims.
		if r.ContentLength != 0 {
			r.Body = &watchedBody{ReadCloser: r.Body, control: http.NewResponseController(w), limited: !strings.HasSuffix(r.URL.Path, "/stdin")}
		}
		mux.ServeHTTP(w, r)
	})
}

// Document returns the OpenAPI document.
func Document() ([]byte, error) {
	s := new(server)
	s.register(http.NewServeMux())
	return json.MarshalIndent(s.api.OpenAPI(), "", "  ")
}

func (s *server) register(mux *http.ServeMux) {
	config := huma.DefaultConfig("Ramet", "1")
	config.Info.Description = "Isolated Linux machines for AI agents."
	config.OpenAPIPath, config.DocsPath, config.SchemasPath, config.CreateHooks = documentPath, "", "", nil
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"key": {Type: "http", Scheme: "bearer"}}
	config.Security = []map[string][]string{{"key": {}}}
	config.RejectUnknownQueryParameters = true
	s.api = humago.New(mux, config)

	huma.Register(s.api, huma.Operation{
		OperationID: "health", Method: http.MethodGet, Path: "/healthz", Security: []map[string][]string{{}},
		Summary: "Succeeds once a create would work; until then, says what the server is doing",
	}, func(ctx context.Context, _ *struct{}) (*body[Health], error) {
		if err := s.Sandboxes.Ready(); err != nil {
			return nil, s.refusal(ctx, err).withHeaders()
		}
		return &body[Health]{Health{Status: "ok"}}, nil
	})
	s.registerSandboxes()
	s.registerCommands()
	s.registerCode()
	s.registerFiles()
	s.registerHistory()
	s.registerDiffs()
	s.registerGrades()
	s.registerGroups()
	s.registerImages()
	s.registerTemplates()
	s.registerNetwork()
	s.registerPorts()
	s.registerSecrets()
	s.registerKeys()
	s.registerQuotas()
	s.registerVolumes()
	s.registerVolumeFiles()
	s.registerArtifacts()
	s.registerArchive()
	s.registerEvents()
	s.registerWebhooks()
	s.registerUsage()
	s.registerAudit()
	s.registerBackup()
}

// Health is the answer of a server that is ready.
type Health struct {
	Status string `json:"status" enum:"ok"`
}

// body is an answer that has nothing but a body.
type body[Value any] struct{ Body Value }

// route registers an operation under the prefix, and translates its errors.
func route[In, Out any](s *server, op huma.Operation, handle func(context.Context, *In) (*Out, error)) {
	routeWithin(s, op, func(*In) string { return "" }, handle)
}

// routeWithin is route for an operation that the token of one sandbox may use.
func routeWithin[In, Out any](s *server, op huma.Operation, sandboxID func(*In) string, handle func(context.Context, *In) (*Out, error)) {
	needed := narrowestScope(op)
	op.Path = prefix + op.Path
	op.MaxBodyBytes, op.BodyReadTimeout = maxJSONBody, -1 // watchedBody sets the deadlines.
	op.Middlewares = huma.Middlewares{s.observing(op, needed)}
	huma.Register(s.api, op, func(ctx context.Context, in *In) (*Out, error) {
		var out *Out
		err := authorize(ctx, needed, sandboxID(in))
		if err == nil {
			out, err = handle(ctx, in)
		}
		if noteOutcome(ctx, out, err); err != nil {
			return nil, s.refusal(ctx, err).withHeaders()
		}
		return out, nil
	})
}

func operation(id, method, path string, status int, summary string) huma.Operation {
	return huma.Operation{OperationID: id, Method: method, Path: path, DefaultStatus: status, Summary: summary}
}

type callerKey struct{}

// principal is who makes a request.
type principal struct {
	keys.Key
	// only is set for a sandbox's token.
	only *sandbox.Record
	// origin is the server's URL as the caller has it.
	origin string
}

func caller(ctx context.Context) keys.Key { return ctx.Value(callerKey{}).(principal).Key }

func (s *server) authenticate(r *http.Request) (*http.Request, error) {
	if r.URL.Path == "/healthz" || r.URL.Path == documentPath+".json" || r.URL.Path == metricsPath || strings.HasPrefix(r.URL.Path, linkPrefix) {
		return r, nil // The last two check for themselves.
	}
	var who principal
	var err error
	if secret := bearer(r); sandbox.IsToken(secret) {
		who.only = new(sandbox.Record)
		*who.only, err = s.Sandboxes.Authenticate(r.Context(), secret)
		who.Project = who.only.Project
	} else {
		who.Key, err = s.Keys.Authenticate(secret)
	}
	if who.origin = "http://" + r.Host; r.TLS != nil || s.Domain.Secure {
		who.origin = "https://" + r.Host
	}
	return r.WithContext(context.WithValue(r.Context(), callerKey{}, who)), err
}

func bearer(r *http.Request) string {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(secret)
}

// unrouted puts the mux's own 404 or 405 into the API's form.
func unrouted(w http.ResponseWriter, r *http.Request, handler http.Handler) {
	probe := headersOnly{}
	handler.ServeHTTP(probe, r)
	refusal := newError(fault.New(fault.NotFound, "there is no route %.200s", r.URL.Path))
	if allowed := probe.Header().Get("Allow"); allowed != "" {
		w.Header().Set("Allow", allowed)
		refusal = newError(fault.New(fault.Invalid, "%.200s takes %s, not %.20s", r.URL.Path, allowed, r.Method))
		refusal.status = http.StatusMethodNotAllowed
	}
	writeError(w, refusal)
}

type headersOnly http.Header

func (h headersOnly) Header() http.Header       { return http.Header(h) }
func (headersOnly) Write(p []byte) (int, error) { return len(p), nil }
func (headersOnly) WriteHeader(int)             {}

// watchedBody gives up on a body that stalls, and blames the client for one that is cut off.
type watchedBody struct {
	io.ReadCloser
	control *http.ResponseController
	// limited is false for a terminal's input, where silence is usual, and after the end.
	limited bool
}

func (b *watchedBody) Read(p []byte) (int, error) {
	if b.limited {
		_ = b.control.SetReadDeadline(time.Now().Add(stallLimit)) // net/http clears it at the body's end.
	}
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.limited = false
	}
	if err != nil && err != io.EOF {
		err = fault.New(fault.Invalid, "the request's body was cut off: %v", err)
	}
	return n, err
}
