package routing

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestARouteMustDeclareWhereItIsServed(t *testing.T) {
	for want, rule := range map[string]Rule{
		"which node":      {Region: DefaultRegion},
		"which region":    {Node: AnyNode},
		"needs a subject": ToSandbox,
	} {
		t.Run(want, func(t *testing.T) {
			defer func() {
				if cause := fmt.Sprint(recover()); !strings.Contains(cause, want) {
					t.Errorf("got %s", cause)
				}
			}()
			NewMux().Handle("GET /things", rule, http.NotFoundHandler())
		})
	}
}

func TestTheSubjectIsTheFirstWildcard(t *testing.T) {
	mux := NewMux()
	mux.Handle("POST /sandboxes/{id}/merge/{other}", ToSandbox, http.NotFoundHandler())
	mux.Handle("/v1/{id}", ToSandbox, http.NotFoundHandler())
	for path, want := range map[string]string{
		"/sandboxes/a/merge/b":     "a",
		"/sandboxes/a%2Fb/merge/c": "a/b",
		"/v1/a":                    "a",
		"/elsewhere/a":             "",
	} {
		if got := mux.Match(httptest.NewRequestWithContext(t.Context(), http.MethodPost, path, nil)).Subject; got != want {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
}
