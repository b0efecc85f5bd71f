package edge

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"ramet/internal/fleet/routing"
)

const (
	probeInterval = time.Second
	// probeTimeout is how long a region may hang before creates give it up.
	probeTimeout = 2 * time.Second
	// goneAfter is the same for requests that have nowhere else to go.
	goneAfter = 15 * time.Second
)

// health is what the probes have found of a region. It is replaced, and never changed.
type health struct {
	probed bool
	// ready says that the region takes creates.
	ready bool
	// responsive ends with a probe that gets no response.
	responsive    context.Context
	endResponsive context.CancelFunc
	// present ends once no probe has got a response for goneAfter.
	present     context.Context
	endPresent  context.CancelFunc
	silentSince time.Time
}

// afterResponse returns the health of a region that has responded, with new contexts for those that have ended.
func (h health) afterResponse() *health {
	if h.responsive == nil || h.responsive.Err() != nil {
		h.responsive, h.endResponsive = context.WithCancel(context.Background())
	}
	if h.present == nil || h.present.Err() != nil {
		h.present, h.endPresent = context.WithCancel(context.Background())
	}
	h.silentSince = time.Time{}
	return &h
}

// afterSilence returns the health of a region that has not responded, and ends the requests that wait for it.
func (h health) afterSilence() *health {
	h.endResponsive()
	if h.silentSince.IsZero() {
		h.silentSince = time.Now()
	}
	if time.Since(h.silentSince) > goneAfter {
		h.endPresent()
	}
	return &h
}

func (u *upstream) isReady() bool { return u.health.Load().ready }

func (u *upstream) isResponsive() bool { return u.health.Load().responsive.Err() == nil }

// probe updates the region's health. It must not run twice at once.
func (u *upstream) probe(ctx context.Context, log *slog.Logger) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	got, err := u.send(ctx, &http.Request{Method: http.MethodGet, URL: &url.URL{Path: "/healthz"}, Header: http.Header{}}, nil)
	old := u.health.Load()
	var next *health
	if err != nil {
		next = old.afterSilence()
	} else {
		next = old.afterResponse()
		err = u.checkReady(got)
	}
	next.probed = true
	next.ready = err == nil
	if next.ready && !old.ready {
		log.Info("a region is healthy", "region", u.name)
	}
	if !next.ready && (old.ready || !old.probed) {
		log.Warn("a region takes no creates", "region", u.name, "error", err)
	}
	u.health.Store(next)
}

func (u *upstream) checkReady(got *response) error {
	if got.status != http.StatusOK {
		return got
	}
	if name := got.header.Get(routing.RegionHeader); name != string(u.name) {
		return fmt.Errorf("its server has --region %.50q", name)
	}
	return nil
}
