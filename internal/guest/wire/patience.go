package wire

import (
	"context"
	"sync"
	"time"
)

func isExcused(excused func() bool) bool { return excused != nil && excused() }

// afterSilence calls giveUp after a time, which starts anew for as long as the guest is excused.
func afterSilence(limit time.Duration, excused func() bool, giveUp func()) (stop func()) {
	var mu sync.Mutex
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(limit, func() {
		mu.Lock()
		stopped, again := timer == nil, isExcused(excused)
		if !stopped && again {
			timer.Reset(limit)
		}
		if mu.Unlock(); !stopped && !again {
			giveUp()
		}
	})
	running := timer
	return func() {
		mu.Lock()
		defer mu.Unlock()
		running.Stop()
		timer = nil
	}
}

func (h *Host) failUnlessStopped() (stop func()) {
	return afterSilence(h.options.SilenceLimit, h.options.Excused, func() { h.fail(ErrSilent) })
}

// Patience returns a context that ends with ErrSilent after a time, but not while the guest is excused.
func Patience(ctx context.Context, limit time.Duration, excused func() bool) (_ context.Context, cancel func()) {
	ctx, end := context.WithCancelCause(ctx)
	stop := afterSilence(limit, excused, func() { end(ErrSilent) })
	return ctx, func() { stop(); end(nil) }
}
