// Package native serves Ramet's own HTTP API. It translates between HTTP and the domain, and has no rules of its own.
//
// Each file has the routes of one subject. A route declares its scope and its routing where it is registered, and the
// OpenAPI document is derived from those declarations and from the exported types.
package native

import (
	"net/http"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"ramet/internal/api"
	"ramet/internal/fleet/routing"
	"ramet/internal/sys/errdefs"
)

const (
	prefix       = "/api/v1"
	documentPath = prefix + "/openapi.json"
)

// Handler serves the API, the health checks, the metrics and the links to artifacts.
type Handler struct{ server *server }

// NewHandler returns a Handler with all routes.
func NewHandler(services api.Services) *Handler {
	s := newServer(services)
	s.handlePublic("GET "+documentPath, routing.Anywhere, s.serveDocument)
	s.handlePublic("GET "+metricsPath, routing.Rule{Node: routing.ThisNode, Region: routing.DefaultRegion}, s.serveMetrics)
	s.handlePublic("GET "+linkPrefix+"{artifact}/{name}", toArtifact, s.serveLink)
	s.handlePublic("/livez", routing.Rule{Node: routing.ThisNode, Region: routing.EdgeLiveness}, serveLiveness)
	return &Handler{server: s}
}

// Match returns the routing of a request.
func (h *Handler) Match(r *http.Request) routing.Match { return h.server.mux.Match(r) }

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// What a sandbox wrote must never be taken for a page of this origin.
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if fallback, pattern := h.server.mux.Handler(r); pattern == "" {
		h.server.serveUnknown(w, r, fallback)
		return
	}
	h.server.mux.ServeHTTP(w, r)
}

// server is what the routes are registered on. Each subject has a type of its own that embeds it.
type server struct {
	api.Services
	mux *routing.Mux
	// operations holds the OpenAPI document, and decodes and validates the requests that fit it.
	operations huma.API
	// handlers has the handler that the library has made for each operation, by its pattern.
	handlers handlerMap
	// publicPaths are those of the routes that need no key, each up to its first wildcard.
	publicPaths []string
}

// newServer returns a server with the routes that the OpenAPI document describes.
func newServer(services api.Services) *server {
	s := &server{Services: services, mux: routing.NewMux(), handlers: make(handlerMap)}
	s.operations = humago.New(s.handlers, libraryConfig())
	s.registerHealth()
	sandboxRoutes{s}.register()
	pauseRoutes{s}.register()
	snapshotRoutes{s}.register()
	commandRoutes{s}.register()
	codeRoutes{s}.register()
	fileRoutes{s}.register()
	historyRoutes{s}.register()
	diffRoutes{s}.register()
	gradeRoutes{s}.register()
	groupRoutes{s}.register()
	imageRoutes{s}.register()
	buildRoutes{s}.register()
	templateRoutes{s}.register()
	networkRoutes{s}.register()
	portRoutes{s}.register()
	secretRoutes{s}.register()
	keyRoutes{s}.register()
	quotaRoutes{s}.register()
	volumeRoutes{s}.register()
	volumeFileRoutes{s}.register()
	artifactRoutes{s}.register()
	archiveRoutes{s}.register()
	eventRoutes{s}.register()
	webhookRoutes{s}.register()
	usageRoutes{s}.register()
	auditRoutes{s}.register()
	backupRoutes{s}.register()
	nodeRoutes{s}.register()
	diskRoutes{s}.register()
	return s
}

func libraryConfig() huma.Config {
	config := huma.DefaultConfig("Ramet", "1")
	config.Info.Description = introduction
	config.Info.License = &huma.License{Name: "Apache-2.0", Identifier: "Apache-2.0"}
	config.Components.Schemas = huma.NewMapRegistry("#/components/schemas/", schemaName)
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"key": {Type: "http", Scheme: "bearer"}}
	config.Security = []map[string][]string{{"key": {}}}
	config.Formats = map[string]huma.Format{"application/json": jsonFormat, "json": jsonFormat}
	config.RejectUnknownQueryParameters = true
	// The library serves no pages of its own, and adds no links to responses.
	config.OpenAPIPath = ""
	config.DocsPath = ""
	config.SchemasPath = ""
	config.CreateHooks = nil
	return config
}

// handlePublic adds a route that needs no key, or that checks its credentials by itself.
func (s *server) handlePublic(pattern string, rule routing.Rule, handler http.HandlerFunc) {
	s.mux.Handle(pattern, rule, handler)
	path, _, _ := strings.Cut(pattern[strings.Index(pattern, "/"):], "{")
	s.publicPaths = append(s.publicPaths, path)
}

func (s *server) isPublic(path string) bool {
	return slices.ContainsFunc(s.publicPaths, func(public string) bool {
		return path == public || (strings.HasSuffix(public, "/") && strings.HasPrefix(path, public))
	})
}

// serveUnknown puts the 404 or 405 of the mux's fallback into the API's form. A stranger gets 401, as on any route.
func (s *server) serveUnknown(w http.ResponseWriter, r *http.Request, fallback http.Handler) {
	if !s.isPublic(r.URL.Path) {
		if _, err := s.IdentifyBearer(r); err != nil {
			writeError(w, s.publicError(r.Context(), err))
			return
		}
	}
	probe := headersOnly{}
	fallback.ServeHTTP(probe, r)
	allowed := probe.Header().Get("Allow")
	if allowed == "" {
		writeError(w, newError(errdefs.New(errdefs.NotFound, "there is no route %.200s", r.URL.Path)))
		return
	}
	w.Header().Set("Allow", allowed)
	wrongMethod := newError(errdefs.New(errdefs.Invalid, "%.200s takes %s, not %.20s", r.URL.Path, allowed, r.Method))
	wrongMethod.status = http.StatusMethodNotAllowed
	writeError(w, wrongMethod)
}

// headersOnly is a response writer that keeps nothing but the headers.
type headersOnly http.Header

func (h headersOnly) Header() http.Header       { return http.Header(h) }
func (headersOnly) Write(p []byte) (int, error) { return len(p), nil }
func (headersOnly) WriteHeader(int)             {}

// handlerMap stands in for the library's mux, so that no operation is served unless it has been declared.
type handlerMap map[string]http.HandlerFunc

func (m handlerMap) HandleFunc(pattern string, handler func(http.ResponseWriter, *http.Request)) {
	m[pattern] = handler
}

func (m handlerMap) ServeHTTP(w http.ResponseWriter, r *http.Request) { m[r.Pattern](w, r) }
