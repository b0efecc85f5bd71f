// Package edge stands in front of several regions. It sends a create to the nearest healthy region, and any other
// request to the region that its route's rule asks for, which is usually the one that an id names.
//
// An edge has no key and stores nothing. The regions check every request.
package edge

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/oschwald/maxminddb-golang/v2"

	"ramet/internal/fleet/routing"
	"ramet/internal/project/fairshare"
)

const bufferBytes = 256 << 20

// Edge is the handler of `ramet edge`.
type Edge struct {
	settings Settings
	// match returns what the route of a request has declared.
	match func(*http.Request) routing.Match
	// regions has the default region first.
	regions       []*upstream
	defaultRegion *upstream
	// addresses is nil without a MaxMind database.
	addresses *maxminddb.Reader
	log       *slog.Logger
	// withdrawals has an element for each withdrawal that is under way.
	withdrawals chan struct{}
	// buffers are shared out by address, since only a region can tell a key's project.
	buffers *fairshare.Buffers

	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
}

// Open returns once each region has been probed.
func Open(settings Settings, match func(*http.Request) routing.Match, log *slog.Logger) (*Edge, error) {
	e := &Edge{
		settings:    settings,
		match:       match,
		log:         log,
		buffers:     fairshare.NewBuffers(bufferBytes),
		withdrawals: make(chan struct{}, maxWithdrawals),
	}
	if settings.MaxMind != "" {
		addresses, err := readMaxMind(settings.MaxMind)
		if err != nil {
			return nil, fmt.Errorf("maxmind: %w", err)
		}
		e.addresses = addresses
	}
	for _, r := range settings.Regions {
		u := newUpstream(r)
		if r.Name == settings.Default {
			e.defaultRegion = u
			e.regions = slices.Insert(e.regions, 0, u)
		} else {
			e.regions = append(e.regions, u)
		}
	}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.startProbes()
	return e, nil
}

// readMaxMind does not map the file, since updates overwrite it.
func readMaxMind(path string) (*maxminddb.Reader, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return maxminddb.OpenBytes(content)
}

// startProbes returns after the first probe of each region.
func (e *Edge) startProbes() {
	var probed sync.WaitGroup
	for _, u := range e.regions {
		probed.Add(1)
		e.tasks.Go(func() {
			u.probe(e.ctx, e.log)
			probed.Done()
			for sleep(e.ctx, probeInterval) {
				u.probe(e.ctx, e.log)
			}
		})
	}
	probed.Wait()
}

// Close gives up the withdrawals that are left. No request may be in progress.
func (e *Edge) Close() {
	e.cancel()
	e.tasks.Wait()
	for _, u := range e.regions {
		u.transport.CloseIdleConnections()
	}
}

// sleep reports whether the context is still live.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// find returns the first region that passes a test, or nil.
func (e *Edge) find(is func(*upstream) bool) *upstream {
	if i := slices.IndexFunc(e.regions, is); i >= 0 {
		return e.regions[i]
	}
	return nil
}
