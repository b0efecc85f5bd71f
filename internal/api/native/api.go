// Package native serves Ramet's own HTTP API. It translates, and has no rules of its own.
//
// The OpenAPI document is derived from the types in this package.
package native

import (
	"context"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"ramet/internal/api"
	"ramet/internal/project/apikey"
	"ramet/internal/sys/errdefs"
)

const (
	prefix       = "/api/v1"
	documentPath = prefix + "/openapi.json"
)

type server struct {
	api.Services
	api huma.API
}

// Handler serves the API, /healthz, /metrics and the links to artifacts.
func Handler(services api.Services) http.Handler {
	mux := http.NewServeMux()
	s := &server{Services: services}
	s.register(mux)
	mux.HandleFunc("GET "+documentPath, s.serveDocument)
	mux.HandleFunc("GET "+metricsPath, s.serveMetrics)
	mux.HandleFunc("GET "+linkPrefix+"{artifact}/{name}", s.serveLink)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// What a sandbox wrote must never be taken for a page of this origin.
		w.Header().Set("X-Content-Type-Options", "nosniff")
		r, err := s.authenticate(r)
		if err != nil {
			writeError(w, s.publicError(r.Context(), err))
			return
		}
		if handler, pattern := mux.Handler(r); pattern == "" {
			unrouted(w, r, handler)
			return
		}
		if who, identified := r.Context().Value(callerKey{}).(api.Caller); identified {
			guarded := s.Guard(w, r, who.Holder())
			defer guarded.Finish()
			w, r = guarded, guarded.HTTP
		}
		r.Header.Del("Content-Type") // The route says what the body is, whatever curl -d claims.
		api.WatchBody(w, r, !strings.HasSuffix(r.URL.Path, "/stdin"))
		mux.ServeHTTP(w, r)
	})
}

func (s *server) register(mux *http.ServeMux) {
	config := huma.DefaultConfig("Ramet", "1")
	config.Info.Description = introduction
	config.Info.License = &huma.License{Name: "Apache-2.0", Identifier: "Apache-2.0"}
	config.Components.Schemas = huma.NewMapRegistry("#/components/schemas/", schemaName)
	config.OpenAPIPath, config.DocsPath, config.SchemasPath, config.CreateHooks = "", "", "", nil
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"key": {Type: "http", Scheme: "bearer"}}
	config.Security = []map[string][]string{{"key": {}}}
	config.Formats = map[string]huma.Format{"application/json": jsonFormat, "json": jsonFormat}
	config.RejectUnknownQueryParameters = true
	s.api = humago.New(mux, config)

	huma.Register(s.api, huma.Operation{
		OperationID: "health", Method: http.MethodGet, Path: "/healthz", Tags: []string{"server"}, Security: []map[string][]string{{}},
		Summary: "Succeeds once a create would work; until then, says what the server is doing",
	}, func(ctx context.Context, _ *struct{}) (*body[Health], error) {
		if err := s.Sandboxes.Ready(); err != nil {
			return nil, s.publicError(ctx, err).withHeaders()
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
	s.registerNodes()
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
	op.Tags = []string{tagOf(op.Path)}
	op.Path = prefix + op.Path
	op.MaxBodyBytes, op.BodyReadTimeout = api.MaxJSONBody, -1 // WatchBody sets the deadlines.
	op.Middlewares = huma.Middlewares{s.observing(op, needed), wholeQuery, s.buffering, nullIsNoBody}
	huma.Register(s.api, op, func(ctx context.Context, in *In) (*Out, error) {
		var out *Out
		err := authorize(ctx, needed, sandboxID(in))
		if err == nil {
			out, err = handle(ctx, in)
		}
		if noteOutcome(ctx, out, err); err != nil {
			return nil, s.publicError(ctx, err).withHeaders()
		}
		s.completeSandboxes(ctx, out)
		return out, nil
	})
}

func operation(id, method, path string, status int, summary string) huma.Operation {
	return huma.Operation{OperationID: id, Method: method, Path: path, DefaultStatus: status, Summary: summary}
}

type callerKey struct{}

func keyOf(ctx context.Context) apikey.Key { return ctx.Value(callerKey{}).(api.Caller).Key }

func holder(ctx context.Context) apikey.Holder { return ctx.Value(callerKey{}).(api.Caller).Holder() }

func (s *server) authenticate(r *http.Request) (*http.Request, error) {
	if r.URL.Path == "/healthz" || r.URL.Path == documentPath || r.URL.Path == metricsPath || strings.HasPrefix(r.URL.Path, linkPrefix) {
		return r, nil // The last two check for themselves.
	}
	who, err := s.Identify(r, api.Bearer(r))
	return r.WithContext(context.WithValue(r.Context(), callerKey{}, who)), err
}

// unrouted puts the mux's own 404 or 405 into the API's form.
func unrouted(w http.ResponseWriter, r *http.Request, handler http.Handler) {
	probe := headersOnly{}
	handler.ServeHTTP(probe, r)
	refusal := newError(errdefs.New(errdefs.NotFound, "there is no route %.200s", r.URL.Path))
	if allowed := probe.Header().Get("Allow"); allowed != "" {
		w.Header().Set("Allow", allowed)
		refusal = newError(errdefs.New(errdefs.Invalid, "%.200s takes %s, not %.20s", r.URL.Path, allowed, r.Method))
		refusal.status = http.StatusMethodNotAllowed
	}
	writeError(w, refusal)
}

type headersOnly http.Header

func (h headersOnly) Header() http.Header       { return http.Header(h) }
func (headersOnly) Write(p []byte) (int, error) { return len(p), nil }
func (headersOnly) WriteHeader(int)             {}
