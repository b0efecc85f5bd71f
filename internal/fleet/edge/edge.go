// Package edge stands in front of several regions. It sends a create to the nearest healthy one, and all else to the one that an id names.
//
// It has no key and stores nothing. The regions check every request.
package edge

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/oschwald/maxminddb-golang/v2"

	"ramet/internal/fleet/region"
	"ramet/internal/fleet/routing"
	"ramet/internal/network/httpproxy"
	"ramet/internal/project/fairshare"
	"ramet/internal/sys/errdefs"
)

// Edge is a handler.
type Edge struct {
	settings Settings
	// match returns what the route of a request has declared.
	match func(*http.Request) routing.Match
	// regions has home, the default, first.
	regions []*upstream
	home    *upstream
	// addresses is nil without a MaxMind database.
	addresses *maxminddb.Reader
	log       *slog.Logger
	// withdrawals has a token for each that is under way.
	withdrawals chan struct{}
	// buffers are shared out by address, since only a region can tell a key's project.
	buffers *fairshare.Buffers

	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
}

// Open returns once each region has been probed.
func Open(settings Settings, match func(*http.Request) routing.Match, log *slog.Logger) (*Edge, error) {
	e := &Edge{settings: settings, match: match, log: log, buffers: fairshare.NewBuffers(256 << 20), withdrawals: make(chan struct{}, mostWithdrawals)}
	if settings.MaxMind != "" {
		content, err := os.ReadFile(settings.MaxMind) // It is not mapped, since updates overwrite it.
		if err == nil {
			e.addresses, err = maxminddb.OpenBytes(content)
		}
		if err != nil {
			return nil, fmt.Errorf("maxmind: %w", err)
		}
	}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	var probed sync.WaitGroup
	for _, r := range settings.Regions {
		u := newUpstream(r)
		if r.Name == settings.Default {
			e.home, e.regions = u, slices.Insert(e.regions, 0, u)
		} else {
			e.regions = append(e.regions, u)
		}
		probed.Add(1)
		e.tasks.Go(func() {
			u.probe(e.ctx, log)
			for probed.Done(); sleep(e.ctx, probeInterval); {
				u.probe(e.ctx, log)
			}
		})
	}
	probed.Wait()
	return e, nil
}

// Close gives up the withdrawals that are left. No request may be in progress.
func (e *Edge) Close() {
	e.cancel()
	e.tasks.Wait()
	for _, u := range e.regions {
		u.transport.CloseIdleConnections()
	}
}

// sleep reports whether the context has lasted.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (e *Edge) find(is func(*upstream) bool) *upstream {
	if i := slices.IndexFunc(e.regions, is); i >= 0 {
		return e.regions[i]
	}
	return nil
}

// passOn sends a request once, as a stream.
func (u *upstream) passOn(w http.ResponseWriter, r *http.Request) {
	life := u.health.Load().life
	silent := errdefs.New(errdefs.Stopping, "the region %s does not answer", u.name) // Clients try again on this class, as for a server that restarts.
	if life.Err() != nil {
		refuse(w, silent)
		return
	}
	ctx, cancel := until(r.Context(), life)
	defer cancel()
	httpproxy.Route{
		Transport: u.transport,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host = u.url.Scheme, u.url.Host
			p.Out.Header["X-Forwarded-For"] = p.In.Header["X-Forwarded-For"]
		},
		Vet: func(response *http.Response) { response.Header.Set(region.Header, string(u.name)) },
		Fail: func(err error) {
			if !isUnsent(err) {
				panic(http.ErrAbortHandler) // It may have been carried out. Clients know that case as a broken connection.
			}
			refuse(w, silent)
		},
	}.Serve(w, r.WithContext(ctx))
}

// askAll has an answer or an error for each region.
func askAll(regions []*upstream, ask func(*upstream) (*answer, error)) ([]*answer, []error) {
	answers, errs := make([]*answer, len(regions)), make([]error, len(regions))
	var all sync.WaitGroup
	for i, u := range regions {
		all.Go(func() {
			if answers[i], errs[i] = ask(u); errs[i] == nil && answers[i].status >= 500 {
				errs[i] = answers[i]
			}
		})
	}
	all.Wait()
	return answers, errs
}

const mostBody = 4 << 20

// readBody counts the body until the request ends.
func (e *Edge) readBody(w http.ResponseWriter, r *http.Request) ([]byte, *errdefs.Error) {
	size := min(r.ContentLength, mostBody)
	if size < 0 {
		size = mostBody
	}
	address, _, _ := net.SplitHostPort(r.RemoteAddr)
	hold := e.buffers.Of(address).Hold()
	if err := hold.Await(r.Context(), size); err != nil {
		return nil, errdefs.New(errdefs.Unavailable, "the edge holds too many large requests from this address; try again when some have ended")
	}
	context.AfterFunc(r.Context(), hold.Release)
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(time.Minute)) // Every server's connections take one.
	body, err := io.ReadAll(io.LimitReader(r.Body, mostBody+1))
	if _ = control.SetReadDeadline(time.Time{}); err != nil {
		return nil, errdefs.New(errdefs.Invalid, "the body is cut off")
	} else if len(body) > mostBody {
		return nil, errdefs.New(errdefs.TooLarge, "the body is past the limit of %d bytes", mostBody)
	}
	return body, nil
}

var statuses = map[errdefs.Code]int{errdefs.Invalid: http.StatusBadRequest, errdefs.TooLarge: http.StatusRequestEntityTooLarge, errdefs.Conflict: http.StatusConflict}

// refuse answers in a form that the clients of all three protocols read.
func refuse(w http.ResponseWriter, err *errdefs.Error) {
	status := cmp.Or(statuses[err.Code], http.StatusServiceUnavailable)
	if status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	reply(w, status, struct {
		*errdefs.Error
		Podflare string `json:"error"`
	}{err, err.Message})
}

func reply(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // The client may have gone.
}
