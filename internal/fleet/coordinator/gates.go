package coordinator

import (
	"context"
	"sync"
	"time"

	"ramet/internal/sandbox/tasks"
)

const (
	// drainTimeout is how long a migration waits for the requests in flight, which it then cuts off.
	drainTimeout = 3 * time.Second
	drainPoll    = 5 * time.Millisecond
)

// gates counts the requests in flight for each sandbox, and holds new ones back while it migrates.
type gates struct {
	mu sync.Mutex
	// byKey has only the gates that are closed or in use.
	byKey map[string]*gate
}

type gate struct {
	inFlight int
	// reopened is set while the gate is closed.
	reopened chan struct{}
}

// enter waits until a gate is open, and counts a request until leave is called.
func (g *gates) enter(ctx context.Context, key string) (leave func(), err error) {
	if err := g.whenOpen(ctx, key, func(open *gate) { open.inFlight++ }); err != nil {
		return nil, err
	}
	return func() { g.leave(key) }, nil
}

// tryEnter is enter without the wait.
func (g *gates) tryEnter(key string) (leave func(), isOpen bool) {
	if g.ifOpen(key, func(open *gate) { open.inFlight++ }) != nil {
		return nil, false
	}
	return func() { g.leave(key) }, true
}

func (g *gates) leave(key string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.byKey[key].inFlight--
	g.forgetIfUnusedLocked(key)
}

func (g *gates) awaitOpen(ctx context.Context, key string) error {
	return g.whenOpen(ctx, key, func(*gate) {})
}

// close returns once the requests in flight have ended, or after drainTimeout.
func (g *gates) close(ctx context.Context, key string) (reopen func()) {
	reopened := make(chan struct{})
	_ = g.whenOpen(context.WithoutCancel(ctx), key, func(open *gate) { open.reopened = reopened }) // Only its context could make it fail.
	ctx, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	for g.inFlight(key) > 0 {
		if tasks.Sleep(ctx, drainPoll) != nil {
			break
		}
	}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		close(reopened)
		g.byKey[key].reopened = nil
		g.forgetIfUnusedLocked(key)
	}
}

// inFlight is for a gate that the caller has closed.
func (g *gates) inFlight(key string) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.byKey[key].inFlight
}

// whenOpen changes a gate once that is open.
func (g *gates) whenOpen(ctx context.Context, key string, change func(*gate)) error {
	for {
		reopened := g.ifOpen(key, change)
		if reopened == nil {
			return nil
		}
		select {
		case <-reopened:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// ifOpen changes an open gate, and returns nil. For a closed gate it returns what to wait for.
func (g *gates) ifOpen(key string, change func(*gate)) (reopened <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.byKey[key] == nil {
		g.byKey[key] = new(gate)
	}
	found := g.byKey[key]
	if found.reopened != nil {
		return found.reopened
	}
	change(found)
	g.forgetIfUnusedLocked(key)
	return nil
}

func (g *gates) forgetIfUnusedLocked(key string) {
	if *g.byKey[key] == (gate{}) {
		delete(g.byKey, key)
	}
}
