package imagecache

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"ramet/internal/sys/errdefs"
)

// noRecords is a Store that keeps nothing.
type noRecords struct{ Store }

func (noRecords) PutImage(context.Context, Record) error { return nil }

func (noRecords) Images(context.Context, string, string, int) ([]Record, error) { return nil, nil }

// limitedRegistries are in memory, so that a test can skip their waits. They have an image without layers under every name.
type limitedRegistries struct {
	// opensAt is when each host's rate limit ends.
	opensAt map[string]time.Time

	mu      sync.Mutex
	refused map[string]int
}

func (r *limitedRegistries) RoundTrip(request *http.Request) (*http.Response, error) {
	const config = "{}"
	out := httptest.NewRecorder()
	wait := time.Until(r.opensAt[request.URL.Host])
	switch {
	case strings.Contains(request.URL.Path, "/blobs/"):
		_, _ = out.WriteString(config)
	case strings.Contains(request.URL.Path, "/manifests/") && wait > 0:
		r.mu.Lock()
		r.refused[request.URL.Host]++
		r.mu.Unlock()
		out.Header().Set("Retry-After", fmt.Sprint(int(wait.Seconds())))
		out.WriteHeader(http.StatusTooManyRequests)
	default:
		_, _ = fmt.Fprintf(out, `{"schemaVersion": 2, "config": {"size": 2, "digest": "sha256:%x"}}`, sha256.Sum256([]byte(config)))
	}
	response := out.Result()
	response.Request = request
	return response, nil
}

func TestAListKeepsToEachRegistrysRateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		registries := &limitedRegistries{
			opensAt: map[string]time.Time{"soon.test": began.Add(10 * time.Minute), "late.test": began.Add(6 * time.Hour)},
			refused: make(map[string]int),
		}
		cache, _ := openCache(t)
		defer cache.Close() //nolint:errcheck // It has nothing to write.
		cache.config.Store = noRecords{}
		cache.config.Transport = through(registries)
		var references []string
		for i := range 10 {
			for _, host := range []string{"soon.test", "late.test", "open.test"} {
				references = append(references, fmt.Sprintf("%s/app:%d", host, i))
			}
		}

		got := make(map[string]int)
		cache.PullList(t.Context(), "a", ListRequest{
			References: references,
			Watch:      func(int, Progress) {},
			Finish: func(i int, _ Record, err error) {
				host, _, _ := strings.Cut(references[i], "/")
				outcome := "pulled"
				if err != nil {
					outcome = string(errdefs.From(err).Code)
				}
				got[fmt.Sprintf("%s %s after %v", host, outcome, time.Since(began))]++
			},
		})
		want := map[string]int{"open.test pulled after 0s": 10, "soon.test pulled after 10m0s": 10, "late.test unavailable after 0s": 10}
		if !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		for host, count := range registries.refused {
			if count > parallelPulls {
				t.Errorf("%s had to refuse %d requests", host, count)
			}
		}
	})
}
