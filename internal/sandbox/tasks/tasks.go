// Package tasks keeps track of the requests and the background work that must end before the engine has closed.
package tasks

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"ramet/internal/sandbox"
)

// Group is all the work of one engine.
type Group struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	// mu keeps Begin from adding a task once Stop has returned.
	mu           sync.Mutex
	running      sync.WaitGroup
	hostStopping atomic.Bool
}

// NewGroup returns a group without tasks.
func NewGroup() *Group {
	ctx, cancel := context.WithCancelCause(context.Background())
	return &Group{ctx: ctx, cancel: cancel}
}

// Context ends at Stop, with the cause sandbox.ErrStopping.
func (g *Group) Context() context.Context {
	return g.ctx
}

// IsStopped reports whether Stop has been called.
func (g *Group) IsStopped() bool {
	return g.ctx.Err() != nil
}

// Go runs a task in the background. Call it only from another task, or before the engine serves requests.
func (g *Group) Go(task func()) {
	g.running.Go(task)
}

// Every runs a task in the background at an interval, until Stop.
func (g *Group) Every(interval time.Duration, task func()) {
	g.Go(func() {
		ticks := time.Tick(interval)
		for {
			select {
			case <-ticks:
				task()
			case <-g.ctx.Done():
				return
			}
		}
	})
}

// Begin counts the caller as a task until it calls done.
func (g *Group) Begin() (done func(), err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.IsStopped() {
		return nil, sandbox.ErrStopping
	}
	g.running.Add(1)
	return g.running.Done, nil
}

// BeginRequest is Begin, and returns a context that also ends at Stop.
func (g *Group) BeginRequest(ctx context.Context) (_ context.Context, done func(), err error) {
	end, err := g.Begin()
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	unwatch := context.AfterFunc(g.ctx, func() { cancel(sandbox.ErrStopping) })
	done = func() {
		unwatch()
		cancel(nil)
		end()
	}
	return ctx, done, nil
}

// MarkHostStopping says that the host's processes are about to end, so that no more sandboxes may start.
func (g *Group) MarkHostStopping() {
	g.hostStopping.Store(true)
}

// IsHostStopping reports whether MarkHostStopping has been called.
func (g *Group) IsHostStopping() bool {
	return g.hostStopping.Load()
}

// Stop ends the tasks' context, and refuses new requests.
func (g *Group) Stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cancel(sandbox.ErrStopping)
}

// Wait returns once all tasks have ended.
func (g *Group) Wait() {
	g.running.Wait()
}

// Sleep waits for some time. If ctx ends first, it returns the cause.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Signal wakes a task. Any number of calls of Send before the task looks count as one.
type Signal chan struct{}

// NewSignal returns a signal that has not been sent.
func NewSignal() Signal {
	return make(Signal, 1)
}

// Send never waits.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Slots bounds how much of some work is done at once. Waiters are served in order.
type Slots chan struct{}

// NewSlots returns free slots.
func NewSlots(count int) Slots {
	return make(Slots, count)
}

// Take waits for a slot, or until ctx ends.
func (s Slots) Take(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Free returns a slot that was taken.
func (s Slots) Free() {
	<-s
}
