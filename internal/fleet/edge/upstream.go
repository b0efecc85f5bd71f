package edge

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"ramet/internal/fleet/routing"
	"ramet/internal/network/httpproxy"
	"ramet/internal/project/fairshare"
	"ramet/internal/sys/errdefs"
	"ramet/internal/sys/region"
)

const (
	// maxResponse bounds a response that is read whole.
	maxResponse  = 128 << 20
	quickTimeout = 10 * time.Second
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

func newUpstream(r Region) *upstream {
	address, _ := url.Parse(strings.TrimSuffix(r.URL, "/")) // The settings have been checked.
	u := &upstream{
		name:  r.Name,
		code:  r.Name.Code(),
		url:   address,
		place: place{latitude: *r.Latitude, longitude: *r.Longitude},
		transport: &http.Transport{
			DialContext:           dial,
			DisableCompression:    true,
			MaxIdleConnsPerHost:   256,
			IdleConnTimeout:       50 * time.Second,
			TLSHandshakeTimeout:   2 * probeTimeout,
			ExpectContinueTimeout: probeTimeout,
		},
	}
	u.health.Store(health{}.afterResponse())
	return u
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: probeTimeout}
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, unsent{err}
	}
	return conn, nil
}

// unsent is a failure before any part of a request has left.
type unsent struct{ error }

func isUnsent(err error) bool {
	_, is := errors.AsType[unsent](err)
	return is
}

var errSilent = errors.New("it does not answer")

// until returns a context that also ends with one of a region's health.
func until(ctx, health context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(health, func() { cancel(errSilent) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// forward sends a request once, and streams its body and its response.
func (u *upstream) forward(w http.ResponseWriter, r *http.Request) {
	// Clients try again on this class of error, as they do for a server that restarts.
	silent := errdefs.New(errdefs.Stopping, "the region %s does not answer", u.name)
	present := u.health.Load().present
	if present.Err() != nil {
		refuse(w, silent)
		return
	}
	ctx, cancel := until(r.Context(), present)
	defer cancel()
	httpproxy.Route{
		Transport: u.transport,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme = u.url.Scheme
			p.Out.URL.Host = u.url.Host
			p.Out.Header["X-Forwarded-For"] = p.In.Header["X-Forwarded-For"]
		},
		Vet: func(response *http.Response) { response.Header.Set(routing.RegionHeader, string(u.name)) },
		Fail: func(err error) {
			if !isUnsent(err) {
				panic(http.ErrAbortHandler) // The request may have been carried out. Clients know that case as a broken connection.
			}
			refuse(w, silent)
		},
	}.Serve(w, r.WithContext(ctx))
}

// response is a region's response, which has been read whole.
type response struct {
	from   *upstream
	status int
	header http.Header
	body   []byte
}

func (r *response) Error() string { return fmt.Sprintf("%d %.300s", r.status, bytes.TrimSpace(r.body)) }

func (r *response) write(w http.ResponseWriter) {
	for _, name := range []string{"Content-Type", "Retry-After", "Should-Retry", "X-Content-Type-Options"} {
		if values := r.header[name]; values != nil {
			w.Header()[name] = values
		}
	}
	w.Header().Set(routing.RegionHeader, string(r.from.name))
	w.WriteHeader(r.status)
	_, _ = w.Write(r.body) // The client may have gone.
}

// send sends a copy of a request, with the given body, once.
func (u *upstream) send(ctx context.Context, original *http.Request, body []byte) (*response, error) {
	return u.sendHeld(ctx, original, body, unlimited())
}

// sendHeld is send that counts the response in a hold. It returns errNoRoom if the hold cannot take the response.
func (u *upstream) sendHeld(ctx context.Context, original *http.Request, body []byte, hold *fairshare.Hold) (*response, error) {
	target := *original.URL
	target.Scheme = u.url.Scheme
	target.Host = u.url.Host
	request := &http.Request{
		Method:        original.Method,
		URL:           &target,
		Host:          original.Host,
		Header:        original.Header.Clone(),
		ContentLength: int64(len(body)),
	}
	for _, name := range []string{"Accept-Encoding", "Connection", "Expect", "Upgrade"} {
		request.Header.Del(name)
	}
	if len(body) > 0 {
		request.Body = io.NopCloser(bytes.NewReader(body))
	}
	got, err := u.transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	defer got.Body.Close()
	content, err := io.ReadAll(heldReader{from: io.LimitReader(got.Body, maxResponse), hold: hold})
	if err != nil {
		return nil, err
	}
	return &response{from: u, status: got.StatusCode, header: got.Header, body: content}, nil
}

// sendQuick is send for a request that a region serves at once. It does not wait for a region that is known to be silent.
func (u *upstream) sendQuick(ctx context.Context, original *http.Request, body []byte) (*response, error) {
	return u.sendQuickHeld(ctx, original, body, unlimited())
}

func (u *upstream) sendQuickHeld(ctx context.Context, original *http.Request, body []byte, hold *fairshare.Hold) (*response, error) {
	responsive := u.health.Load().responsive
	if responsive.Err() != nil {
		return nil, unsent{errSilent}
	}
	ctx, cancel := until(ctx, responsive)
	defer cancel()
	ctx, stop := context.WithTimeout(ctx, quickTimeout)
	defer stop()
	return u.sendHeld(ctx, original, body, hold)
}

// result is what one region has made of a request that went to several.
type result struct {
	region *upstream
	// response is nil if the region has not responded, or has failed with a status from 500 on.
	response *response
	// err says why no response has come.
	err error
}

func (r result) has(status int) bool { return r.response != nil && r.response.status == status }

// sendToAll sends a request to several regions at once, and returns their results in the same order.
func sendToAll(regions []*upstream, send func(*upstream) (*response, error)) []result {
	results := make([]result, len(regions))
	var all sync.WaitGroup
	for i, u := range regions {
		results[i].region = u
		all.Go(func() {
			got, err := send(u)
			results[i].err = err
			if err == nil && got.status < http.StatusInternalServerError {
				results[i].response = got
			}
		})
	}
	all.Wait()
	return results
}
