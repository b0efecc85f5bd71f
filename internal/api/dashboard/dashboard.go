// Package dashboard serves the pages in web/, as the build has bundled them.
//
// They hold no data, so they need no key. In the browser they call the native API with the user's.
package dashboard

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"time"

	"ramet/internal/api"
	"ramet/internal/api/dashboard/signin"
	"ramet/internal/fleet/routing"
)

// policy allows inline styles because the terminal draws with them. They can load nothing.
// With no trusted types, the browser refuses to turn any string into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' blob:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

var headers = map[string]string{
	"X-Frame-Options": "DENY", "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer",
	"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Resource-Policy": "same-origin", "Cache-Control": "no-cache",
}

// mediaTypes does not depend on the host's list, as package mime does.
var mediaTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8", ".svg": "image/svg+xml", ".txt": "text/plain; charset=utf-8",
}

//go:embed bundle
var bundle embed.FS

// Takes reports whether a request to the API's host is for the dashboard.
func Takes(r *http.Request) bool {
	return (r.URL.Path == "/" && r.Method == http.MethodGet) || strings.HasPrefix(r.URL.Path+"/", signin.Page)
}

func serveFiles(files fs.FS) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		name := strings.TrimPrefix(r.URL.Path, signin.Page)
		file := "bundle/" + cmp.Or(name, "index.html")
		content, err := fs.ReadFile(files, file)
		if err != nil && name == "" {
			http.Error(w, "This server was built without its dashboard. Build it with `make build`.", http.StatusNotFound)
			return
		}
		mediaType := mediaTypes[path.Ext(file)]
		if err != nil || mediaType == "" {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", mediaType)
		w.Header().Set("ETag", fmt.Sprintf(`"%.12x"`, sha256.Sum256(content)))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	}
}

// Handler serves the dashboard's files, and the tickets that sign a browser in.
type Handler struct {
	services api.Services
	mux      *routing.Mux
	tickets  tickets
}

// NewHandler returns a Handler for the requests that Takes has chosen.
func NewHandler(services api.Services) *Handler {
	h := &Handler{services: services, mux: routing.NewMux()}
	h.mux.Handle("GET /{$}", routing.Anywhere, http.RedirectHandler(signin.Page, http.StatusFound))
	h.mux.Handle("GET "+signin.Page, routing.Anywhere, serveFiles(bundle))
	h.registerTickets()
	return h
}

// Match returns the routing of a request.
func (h *Handler) Match(r *http.Request) routing.Match { return h.mux.Match(r) }

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range headers {
		w.Header().Set(name, value)
	}
	// A desktop's screen is a port URL in a frame.
	w.Header().Set("Content-Security-Policy", policy+"; frame-src "+h.services.Domain.AnyURL())
	h.mux.ServeHTTP(w, r)
}
