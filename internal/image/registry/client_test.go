package registry

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"ramet/internal/sys/errdefs"
)

var (
	content  = bytes.Repeat([]byte("0123456789abcdef"), 1000)
	blob     = v1.Descriptor{Size: int64(len(content)), Digest: hashOf(string(content))}
	manifest = fmt.Sprintf(`{"schemaVersion": 2, "layers": [{"size": %d, "digest": "%s"}]}`, blob.Size, blob.Digest)
	platform = v1.Platform{OS: "linux", Architecture: "amd64"}
)

func hashOf(text string) v1.Hash {
	return v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", sha256.Sum256([]byte(text)))}
}

// fakeRegistry is on loopback. It answers each request but the handshake with the next of its faults, and then behaves.
type fakeRegistry struct {
	t       *testing.T
	server  *httptest.Server
	limiter Limiter
	// challenge, if it is set, answers the handshake.
	challenge http.HandlerFunc

	mu     sync.Mutex
	faults []http.HandlerFunc
	// asked has each request's method and range.
	asked []string
}

func newRegistry(t *testing.T, faults ...http.HandlerFunc) *fakeRegistry {
	r := &fakeRegistry{t: t, faults: faults}
	r.server = httptest.NewServer(r)
	t.Cleanup(r.server.Close)
	return r
}

func (r *fakeRegistry) ServeHTTP(out http.ResponseWriter, request *http.Request) {
	if request.URL.Path != "/v2/" {
		r.next(request)(out, request)
	} else if r.challenge != nil {
		r.challenge(out, request)
	}
}

func (r *fakeRegistry) next(request *http.Request) http.HandlerFunc {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.asked = append(r.asked, strings.TrimSpace(request.Method+" "+request.Header.Get("Range")))
	if len(r.faults) == 0 {
		return behave
	}
	fault := r.faults[0]
	r.faults = r.faults[1:]
	return fault
}

func (r *fakeRegistry) wantAsked(want ...string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.asked, want) {
		r.t.Errorf("the registry was asked %q, want %q", r.asked, want)
	}
}

func (r *fakeRegistry) client(project string) *Client {
	repository, err := name.NewRepository(r.server.Listener.Addr().String() + "/app")
	if err != nil {
		r.t.Fatal(err)
	}
	c := r.limiter.NewClient(Options{Project: project, Repository: repository, Transport: new(http.Transport), Notify: func(string) {}})
	c.timing.firstDelay = time.Millisecond
	r.t.Cleanup(c.Close)
	return c
}

func behave(out http.ResponseWriter, request *http.Request) {
	if strings.Contains(request.URL.Path, "/manifests/") {
		answer(http.StatusOK, manifest)(out, request)
		return
	}
	http.ServeContent(out, request, "", time.Time{}, bytes.NewReader(content))
}

// answer takes headers as names and values in turn.
func answer(status int, body string, headers ...string) http.HandlerFunc {
	return func(out http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(headers, 2) {
			out.Header().Set(pair[0], pair[1])
		}
		out.WriteHeader(status)
		_, _ = io.WriteString(out, body)
	}
}

// cutAfter sends the beginning of the right answer, and then drops the connection.
func cutAfter(n int) http.HandlerFunc {
	return func(out http.ResponseWriter, request *http.Request) {
		sendPart(out, request, n)
		panic(http.ErrAbortHandler)
	}
}

func sendPart(out http.ResponseWriter, request *http.Request, n int) {
	whole := httptest.NewRecorder()
	behave(whole, request)
	answer(whole.Code, whole.Body.String()[:n], "Content-Range", whole.Header().Get("Content-Range"))(out, request)
	out.(http.Flusher).Flush()
}

func readBlob(t *testing.T, c *Client, descriptor v1.Descriptor) error {
	reader, err := c.OpenBlob(t.Context(), descriptor)
	if err != nil {
		return err
	}
	defer reader.Close()
	got, err := io.ReadAll(reader)
	if err == nil && !bytes.Equal(got, content) {
		return errors.New("the content is wrong")
	}
	return err
}

func readManifest(t *testing.T, c *Client) error {
	_, err := c.Manifest(t.Context(), "latest", platform)
	return err
}

func wantSuccess(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, code errdefs.Code, text string) {
	t.Helper()
	_, ok := errors.AsType[*Error](err)
	if !ok || !errdefs.Is(err, code) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want %s with %q", err, code, text)
	}
}

func TestABlobIsResumed(t *testing.T) {
	whole := string(content)
	for title, test := range map[string]struct {
		faults []http.HandlerFunc
		asked  []string
	}{
		"cut in half":           {[]http.HandlerFunc{cutAfter(8000)}, []string{"GET", "GET bytes=8000-"}},
		"cut, but looks whole":  {[]http.HandlerFunc{answer(200, whole[:100])}, []string{"GET", "GET bytes=100-"}},
		"the range is ignored":  {[]http.HandlerFunc{cutAfter(10), answer(200, whole)}, []string{"GET", "GET bytes=10-"}},
		"the range is too wide": {[]http.HandlerFunc{cutAfter(10), answer(206, whole[4:], "Content-Range", "bytes 4-15999/16000")}, []string{"GET", "GET bytes=10-"}},
		"errors in between":     {[]http.HandlerFunc{answer(503, ""), cutAfter(10), answer(502, "")}, []string{"GET", "GET", "GET bytes=10-", "GET bytes=10-"}},
		"cut again and again": {
			slices.Repeat([]http.HandlerFunc{cutAfter(1)}, 6),
			[]string{"GET", "GET bytes=1-", "GET bytes=2-", "GET bytes=3-", "GET bytes=4-", "GET bytes=5-", "GET bytes=6-"},
		},
	} {
		t.Run(title, func(t *testing.T) {
			r := newRegistry(t, test.faults...)
			wantSuccess(t, readBlob(t, r.client("p"), blob))
			r.wantAsked(test.asked...)
		})
	}
}

func TestABlobThatStallsIsResumed(t *testing.T) {
	r := newRegistry(t, func(out http.ResponseWriter, request *http.Request) {
		sendPart(out, request, 10)
		<-request.Context().Done()
	})
	c := r.client("p")
	c.timing.stall = 200 * time.Millisecond
	wantSuccess(t, readBlob(t, c, blob))
}

func TestABlobThatFails(t *testing.T) {
	for text, test := range map[string]struct {
		faults []http.HandlerFunc
		code   errdefs.Code
	}{
		"answers 503":          {slices.Repeat([]http.HandlerFunc{answer(503, "")}, maxAttempts), errdefs.Unavailable},
		"has sent only 3 of":   {slices.Repeat([]http.HandlerFunc{answer(200, "012")}, maxAttempts), errdefs.Unavailable},
		"come with the digest": {[]http.HandlerFunc{answer(200, strings.ToUpper(string(content)))}, errdefs.Invalid},
		`range "bytes 11-`:     {[]http.HandlerFunc{cutAfter(10), answer(206, "x", "Content-Range", "bytes 11-11/16000")}, errdefs.Invalid},
		"404":                  {[]http.HandlerFunc{answer(404, "")}, errdefs.NotFound},
		"other credentials":    {[]http.HandlerFunc{answer(403, "")}, errdefs.PermissionDenied},
	} {
		t.Run(text, func(t *testing.T) {
			r := newRegistry(t, test.faults...)
			wantError(t, readBlob(t, r.client("p"), blob), test.code, text)
		})
	}
}

func TestAManifestIsAskedForAgain(t *testing.T) {
	r := newRegistry(t, answer(500, ""), cutAfter(5), answer(429, ""))
	wantSuccess(t, readManifest(t, r.client("p")))
	r.wantAsked("GET", "GET", "GET", "GET")
}

func TestAnIndexLeadsToThisPlatform(t *testing.T) {
	const entry = `{"digest": "%s", "platform": {"os": "linux", "architecture": "%s"}}`
	index := fmt.Sprintf(`{"schemaVersion": 2, "manifests": [`+entry+`,`+entry+`]}`, hashOf("other"), "s390x", hashOf(manifest), "amd64")
	r := newRegistry(t, answer(200, index), behave, answer(200, index), answer(200, manifest+" "), answer(200, index))
	c := r.client("p")
	got, err := c.Manifest(t.Context(), "latest", platform)
	wantSuccess(t, err)
	if got.Digest != hashOf(manifest).String() || got.ResolvedDigest != hashOf(index).String() || len(got.Layers) != 1 {
		t.Errorf("got %+v", got)
	}
	wantError(t, readManifest(t, c), errdefs.Invalid, "its manifest has the digest")
	_, err = c.Manifest(t.Context(), "latest", v1.Platform{OS: "linux", Architecture: "arm64"})
	wantError(t, err, errdefs.Invalid, "only for [linux/s390x, linux/amd64]")
}

func TestAManifestIsBounded(t *testing.T) {
	r := newRegistry(t, answer(200, strings.Repeat(" ", maxManifestBytes+1)), answer(200, strings.Repeat("{},", 1<<16)), answer(200, `{"schemaVersion": 1}`))
	c := r.client("p")
	wantError(t, readManifest(t, c), errdefs.TooLarge, "4 MiB")
	wantError(t, readManifest(t, c), errdefs.TooLarge, "too many entries")
	wantError(t, readManifest(t, c), errdefs.Invalid, "schema 1")
}

func TestOnlyARegistryThatHasAnsweredIsWaitedFor(t *testing.T) {
	r := newRegistry(t)
	wantSuccess(t, readManifest(t, r.client("p")))
	r.server.Close()
	for _, want := range []int{maxAttempts - 1, 0} {
		c := r.client("p")
		waits := 0
		c.options.Notify = func(string) { waits++ }
		wantError(t, readManifest(t, c), errdefs.Unavailable, "does not answer")
		if waits != want {
			t.Errorf("it has waited %d times, want %d", waits, want)
		}
	}
}

func TestAShortRetryAfterIsWaitedFor(t *testing.T) {
	t.Parallel()
	r := newRegistry(t, answer(429, "", "Retry-After", "1"))
	began := time.Now()
	wantSuccess(t, readManifest(t, r.client("p")))
	if took := time.Since(began); took < time.Second {
		t.Errorf("it came back after %v", took)
	}
}

func TestALongRetryAfterHoldsBackOnlyTheProjectsNewPulls(t *testing.T) {
	r := newRegistry(t, answer(429, "", "Retry-After", "600"))
	err := readManifest(t, r.client("p"))
	wantError(t, err, errdefs.Unavailable, "try again in 10m0s")
	if failure, _ := errors.AsType[*Error](err); failure.RetryAfter != 10*time.Minute {
		t.Errorf("RetryAfter is %v", failure.RetryAfter)
	}
	wantError(t, readManifest(t, r.client("p")), errdefs.Unavailable, "rate limit")
	r.wantAsked("GET")
	wantSuccess(t, readBlob(t, r.client("p"), blob))
	wantSuccess(t, readManifest(t, r.client("other")))
}

func TestAQuotaIsNotOverdrawn(t *testing.T) {
	none := answer(200, manifest, "RateLimit-Remaining", "0;w=21600")
	r := newRegistry(t, none, none, answer(200, "", "RateLimit-Remaining", "1;w=21600"), behave, answer(429, "", "RateLimit-Remaining", "0;w=21600"))
	wantSuccess(t, readManifest(t, r.client("p")))
	wantError(t, readManifest(t, r.client("p")), errdefs.Unavailable, "allows no more pulls")
	wantSuccess(t, readManifest(t, r.client("p")))
	wantError(t, readManifest(t, r.client("p")), errdefs.Unavailable, "allows no more pulls")
	r.wantAsked("GET", "HEAD", "HEAD", "GET", "GET")
}

func TestAProjectHasOnlyAFewRequestsOpen(t *testing.T) {
	var open atomic.Int32
	slow := func(out http.ResponseWriter, request *http.Request) {
		if n := open.Add(1); n > maxRequests {
			t.Errorf("%d requests are open", n)
		}
		time.Sleep(20 * time.Millisecond)
		open.Add(-1)
		behave(out, request)
	}
	r := newRegistry(t, slices.Repeat([]http.HandlerFunc{slow}, 4*maxRequests)...)
	var pulls sync.WaitGroup
	for range 4 * maxRequests {
		c := r.client("p")
		pulls.Go(func() {
			if err := readBlob(t, c, blob); err != nil {
				t.Error(err)
			}
		})
	}
	pulls.Wait()
}

func TestAnIdentityTokenGoesOnlyToTheTokenService(t *testing.T) {
	storage := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Authorization") != "" || request.URL.Path == "/closed" {
			answer(400, "a private page")(out, request)
			return
		}
		behave(out, request)
	}))
	defer storage.Close()
	grant := func(out http.ResponseWriter, request *http.Request) {
		if request.PostFormValue("refresh_token") == "identity" {
			answer(200, `{"access_token": "access"}`)(out, request)
		}
	}
	redirect := func(path string) http.HandlerFunc {
		return func(out http.ResponseWriter, request *http.Request) {
			if request.Header.Get("Authorization") == "Bearer access" {
				answer(307, "", "Location", storage.URL+path+"?signature=secret")(out, request)
			}
		}
	}
	r := newRegistry(t, answer(503, ""), grant, redirect("/open"), redirect("/closed"))
	r.challenge = answer(401, "", "WWW-Authenticate", `Bearer realm="`+r.server.URL+`/token"`)
	c := r.client("p")
	c.options.Login = authn.AuthConfig{IdentityToken: "identity"}
	wantSuccess(t, readBlob(t, c, blob))
	want := storage.Listener.Addr().String() + " answers 400 Bad Request"
	if err := readBlob(t, c, blob); err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestRetryAfterMayBeADate(t *testing.T) {
	header := http.Header{"Retry-After": {"Mon, 02 Jan 2006 15:04:35 GMT"}, "Date": {"Mon, 02 Jan 2006 15:04:05 GMT"}}
	if got := retryAfter(header, time.Now()); got != 30*time.Second {
		t.Errorf("got %v", got)
	}
}

func FuzzAnswers(f *testing.F) {
	f.Add(manifest, "latest", "bytes 4-15/16")
	f.Add(`{"schemaVersion": 2, "manifests": [{}]}`, "sha512:00", "0;w=21600")
	f.Fuzz(func(t *testing.T, body, identifier, value string) {
		if parsed, err := parseDocument([]byte(body), identifier); err == nil {
			_, _ = choose(parsed.Manifests, platform)
		}
		header := http.Header{"Retry-After": {value}, "Ratelimit-Remaining": {value}, "Content-Range": {value}}
		remainingPulls(header)
		start, found := startOf(&http.Response{StatusCode: http.StatusPartialContent, Header: header})
		if retryAfter(header, time.Now()) < 0 || (found && start < 0) {
			t.Errorf("%q gives a negative number", value)
		}
	})
}
