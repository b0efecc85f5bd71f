// Package flight coordinates callers by a key. A Group lets callers who want the same slow thing share one run of it,
// with its progress events. Locks gives each name a lock of its own.
package flight

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
)

// keptEvents is how far a caller may be behind, or have come late, and miss nothing.
const keptEvents = 2000

// Group has the runs in progress. Its zero value is ready to use.
type Group[Event, Result any] struct {
	// Abandon cancels a run whose last caller has gone. Otherwise only Close does.
	Abandon bool

	mu      sync.Mutex
	runs    map[string]*run[Event, Result]
	closed  bool
	running sync.WaitGroup
}

// run is guarded by its group's mu.
type run[Event, Result any] struct {
	cancel  context.CancelFunc
	callers int
	events  []Event
	dropped int
	// changed is closed, and replaced, with each event and at the end.
	changed chan struct{}
	done    bool
	result  Result
	err     error
}

// Do starts work unless it is running under the same key, and waits for it. watch may be nil.
func (g *Group[Event, Result]) Do(ctx context.Context, key string, watch func(Event), work func(context.Context, func(Event)) (Result, error)) (result Result, err error) {
	r := g.join(key, work)
	defer g.leave(key, r)
	seen := 0
	for {
		g.mu.Lock()
		events := r.events[max(0, seen-r.dropped):]
		done := r.done
		changed := r.changed
		seen = r.dropped + len(r.events)
		g.mu.Unlock()

		if watch != nil {
			for _, event := range events {
				watch(event)
			}
		}
		if done {
			return r.result, r.err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return result, context.Cause(ctx)
		}
	}
}

func (g *Group[Event, Result]) join(key string, work func(context.Context, func(Event)) (Result, error)) *run[Event, Result] {
	g.mu.Lock()
	defer g.mu.Unlock()
	r := g.runs[key]
	if r == nil {
		r = g.startLocked(key, work)
	}
	r.callers++
	return r
}

func (g *Group[Event, Result]) startLocked(key string, work func(context.Context, func(Event)) (Result, error)) *run[Event, Result] {
	ctx, cancel := context.WithCancel(context.Background())
	r := &run[Event, Result]{cancel: cancel, changed: make(chan struct{})}
	if g.closed {
		r.done = true
		r.err = context.Canceled
		return r
	}
	if g.runs == nil {
		g.runs = make(map[string]*run[Event, Result])
	}
	g.runs[key] = r
	g.running.Go(func() {
		defer cancel()
		result, err := guarded(ctx, work, func(event Event) { g.publish(r, event) })
		g.finish(key, r, result, err)
	})
	return r
}

func (g *Group[Event, Result]) publish(r *run[Event, Result], event Event) {
	g.mu.Lock()
	defer g.mu.Unlock()
	r.events = append(r.events, event)
	if len(r.events) > keptEvents {
		r.events = r.events[1:]
		r.dropped++
	}
	r.notifyLocked()
}

func (g *Group[Event, Result]) finish(key string, r *run[Event, Result], result Result, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	r.done = true
	r.result = result
	r.err = err
	g.forgetLocked(key, r)
	r.notifyLocked()
}

func (r *run[Event, Result]) notifyLocked() {
	close(r.changed)
	r.changed = make(chan struct{})
}

func (g *Group[Event, Result]) forgetLocked(key string, r *run[Event, Result]) {
	if g.runs[key] == r {
		delete(g.runs, key)
	}
}

func (g *Group[Event, Result]) leave(key string, r *run[Event, Result]) {
	g.mu.Lock()
	defer g.mu.Unlock()
	r.callers--
	if r.callers == 0 && g.Abandon {
		r.cancel()
		g.forgetLocked(key, r)
	}
}

// Close cancels the runs, and waits for them.
func (g *Group[Event, Result]) Close() {
	g.mu.Lock()
	g.closed = true
	for _, r := range g.runs {
		r.cancel()
	}
	g.mu.Unlock()
	g.running.Wait()
}

// guarded keeps a panic over one caller's input from ending the server, as net/http would.
func guarded[Event, Result any](ctx context.Context, work func(context.Context, func(Event)) (Result, error), tell func(Event)) (result Result, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return work(ctx, tell)
}
