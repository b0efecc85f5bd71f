package edge

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"ramet/internal/fleet/routing"
	"ramet/internal/project/fairshare"
)

func TestListPagesCountAgainstTheBuffers(t *testing.T) {
	region := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(routing.RegionHeader, "eu")
		padding := ""
		if r.URL.Path == "/large" {
			padding = strings.Repeat("x", 1<<20)
		}
		_, _ = fmt.Fprintf(w, `[{"id": "a", "padding": %q}]`, padding)
	}))
	defer region.Close()
	settings, err := parseSettings(strings.Replace(goodFile, "https://eu.example.com", region.URL, 1))
	if err != nil {
		t.Fatal(err)
	}
	e, err := Open(settings, nil, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()

	for _, c := range []struct {
		path    string
		buffers int64
		status  int
	}{
		{"/large", 8 << 20, http.StatusOK},
		{"/large", 1 << 20, http.StatusServiceUnavailable},
		{"/small", 0, http.StatusOK},
	} {
		e.buffers = fairshare.NewBuffers(c.buffers)
		w := httptest.NewRecorder()
		e.list(w, httptest.NewRequest(http.MethodGet, c.path, nil), listing{Cursor: "after"})
		if w.Code != c.status || strings.Contains(w.Body.String(), "too many large") != (c.status != http.StatusOK) {
			t.Errorf("%s with %d bytes of buffers: %d %.200s", c.path, c.buffers, w.Code, w.Body)
		}
		if free := e.buffers.Free(); free != c.buffers {
			t.Errorf("%s has left %d of %d bytes free", c.path, free, c.buffers)
		}
	}
}
