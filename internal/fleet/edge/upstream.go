package edge

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"ramet/internal/fleet/region"
)

const (
	probeInterval = time.Second
	// probeTimeout is how long a region may hang before creates give it up.
	probeTimeout = 2 * time.Second
	// goneAfter is the same for requests that have nowhere else to go.
	goneAfter = 15 * time.Second
	// mostAnswer bounds one that is read whole.
	mostAnswer = 128 << 20
)

// upstream is a region, as one edge sees it.
type upstream struct {
	name      region.Name
	code      string
	url       *url.URL
	place     place
	transport *http.Transport
	health    atomic.Pointer[health]
}

// health is replaced, and never changed.
type health struct {
	ready, probed bool
	// hush ends with a probe that gets no answer, and life once there has been none for goneAfter.
	hush, life   context.Context
	silence, end context.CancelFunc
	silentSince  time.Time
}

func newUpstream(r Region) *upstream {
	u := &upstream{name: r.Name, code: r.Name.Code(), place: place{*r.Latitude, *r.Longitude}}
	u.url, _ = url.Parse(strings.TrimSuffix(r.URL, "/")) // It has been checked.
	dialer := &net.Dialer{Timeout: probeTimeout}
	u.transport = &http.Transport{
		DisableCompression: true, MaxIdleConnsPerHost: 256, IdleConnTimeout: 50 * time.Second, TLSHandshakeTimeout: 2 * probeTimeout, ExpectContinueTimeout: probeTimeout,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, unsent{err}
			}
			return conn, nil
		},
	}
	u.health.Store(health{}.revived())
	return u
}

// unsent is a failure before anything has left.
type unsent struct{ error }

func isUnsent(err error) bool {
	_, is := errors.AsType[unsent](err)
	return is
}

func (h health) revived() *health {
	if h.hush == nil || h.hush.Err() != nil {
		h.hush, h.silence = context.WithCancel(context.Background())
	}
	if h.life == nil || h.life.Err() != nil {
		h.life, h.end = context.WithCancel(context.Background())
	}
	return &h
}

// probe must not run twice at once.
func (u *upstream) probe(ctx context.Context, log *slog.Logger) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	a, err := u.ask(ctx, &http.Request{Method: http.MethodGet, URL: &url.URL{Path: "/healthz"}, Header: http.Header{}}, nil)
	old := u.health.Load()
	next := *old
	if err != nil {
		next.silence()
		if next.silentSince = cmp.Or(next.silentSince, time.Now()); time.Since(next.silentSince) > goneAfter {
			next.end()
		}
	} else {
		next = *next.revived()
		next.silentSince = time.Time{}
		if said := a.header.Get(region.Header); a.status != http.StatusOK {
			err = a
		} else if said != string(u.name) {
			err = fmt.Errorf("its server has --region %.50q", said)
		}
	}
	if next.ready = err == nil; next.ready && !old.ready {
		log.Info("a region is healthy", "region", u.name)
	} else if !next.ready && (old.ready || !old.probed) {
		log.Warn("a region takes no creates", "region", u.name, "error", err)
	}
	next.probed = true
	u.health.Store(&next)
}

// until returns a context that also ends with another.
func until(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(other, func() { cancel(errSilent) })
	return ctx, func() { stop(); cancel(nil) }
}

var errSilent = errors.New("it does not answer")

// answer has been read whole.
type answer struct {
	from   *upstream
	status int
	header http.Header
	body   []byte
}

func (a *answer) Error() string { return fmt.Sprintf("%d %.300s", a.status, bytes.TrimSpace(a.body)) }

func (a *answer) write(w http.ResponseWriter) {
	for _, name := range []string{"Content-Type", "Retry-After", "Should-Retry", "X-Content-Type-Options"} {
		if values := a.header[name]; values != nil {
			w.Header()[name] = values
		}
	}
	w.Header().Set(region.Header, string(a.from.name))
	w.WriteHeader(a.status)
	_, _ = w.Write(a.body) // The client may have gone.
}

// ask sends one like a caller's request, once.
func (u *upstream) ask(ctx context.Context, like *http.Request, body []byte) (*answer, error) {
	target := *like.URL
	target.Scheme, target.Host = u.url.Scheme, u.url.Host
	request := (&http.Request{Method: like.Method, URL: &target, Host: like.Host, Header: like.Header.Clone(), ContentLength: int64(len(body))}).WithContext(ctx)
	for _, name := range []string{"Accept-Encoding", "Connection", "Expect", "Upgrade"} {
		request.Header.Del(name)
	}
	if len(body) > 0 {
		request.Body = io.NopCloser(bytes.NewReader(body))
	}
	response, err := u.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	a := &answer{from: u, status: response.StatusCode, header: response.Header}
	a.body, err = io.ReadAll(io.LimitReader(response.Body, mostAnswer))
	return a, err
}

// askBriefly is for what a region answers at once. It does not wait for one that is known to be silent.
func (u *upstream) askBriefly(ctx context.Context, like *http.Request, body []byte) (*answer, error) {
	hush := u.health.Load().hush
	if hush.Err() != nil {
		return nil, unsent{errSilent}
	}
	ctx, cancel := until(ctx, hush)
	defer cancel()
	ctx, stop := context.WithTimeout(ctx, 10*time.Second)
	defer stop()
	return u.ask(ctx, like, body)
}
