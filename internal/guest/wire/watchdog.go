package wire

import (
	"context"
	"errors"
	"sync"
	"time"
)

// ErrSilent means that a guest with work to do answered nothing, not even a ping.
var ErrSilent = errors.New("the guest stopped answering")

// silenceChecks are counted, not timed, so a host that was itself suspended blames no guest.
const silenceChecks = 4

// watchLocked runs the watchdog while a stream is open. An idle sandbox is never woken.
func (h *Host) watchLocked() {
	if h.watching {
		return
	}
	h.watching = true
	h.quietChecks = 0
	h.watchdog.Reset(h.options.SilenceLimit / silenceChecks)
}

func (h *Host) checkSilence() {
	silent, ping := h.countQuietCheck()
	switch {
	case silent:
		h.fail(ErrSilent)
	case ping:
		_ = h.write(frame{kind: kindPing, epoch: h.epoch}) // A failure ends the connection.
	}
}

// countQuietCheck reports whether the guest has been silent for too long, and whether it is due a ping.
func (h *Host) countQuietCheck() (silent, ping bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	idle := len(h.streams) == 0 || (len(h.streams) == 1 && h.standing != nil)
	// After a ping the watchdog runs on, even if the caller has given up meanwhile.
	if h.err != nil || (idle && !h.pinged) {
		h.watching = false
		return false, false
	}
	if isExcused(h.options.Excused) {
		h.quietChecks = 0
	} else if !h.quiesced {
		h.quietChecks++
	}
	ping = !h.pinged
	h.pinged = true
	h.watchdog.Reset(h.options.SilenceLimit / silenceChecks)
	return h.quietChecks > silenceChecks, ping
}

func isExcused(excused func() bool) bool { return excused != nil && excused() }

// afterSilence calls giveUp after a time, which starts anew for as long as the guest is excused.
func afterSilence(limit time.Duration, excused func() bool, giveUp func()) (stop func()) {
	t := &silenceTimer{limit: limit, excused: excused}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.timer = time.AfterFunc(limit, func() {
		if t.expire() {
			giveUp()
		}
	})
	return t.stop
}

type silenceTimer struct {
	limit   time.Duration
	excused func() bool

	mu      sync.Mutex
	timer   *time.Timer
	stopped bool
}

// expire reports whether the time is really up, and starts it anew for an excused guest.
func (t *silenceTimer) expire() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopped {
		return false
	}
	if isExcused(t.excused) {
		t.timer.Reset(t.limit)
		return false
	}
	return true
}

func (t *silenceTimer) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.timer.Stop()
	t.stopped = true
}

func (h *Host) failUnlessStopped() (stop func()) {
	return afterSilence(h.options.SilenceLimit, h.options.Excused, func() { h.fail(ErrSilent) })
}

// WithSilenceTimeout returns a context that ends with ErrSilent after a time, but not while the guest is excused.
func WithSilenceTimeout(ctx context.Context, limit time.Duration, excused func() bool) (_ context.Context, cancel func()) {
	ctx, end := context.WithCancelCause(ctx)
	stop := afterSilence(limit, excused, func() { end(ErrSilent) })
	return ctx, func() {
		stop()
		end(nil)
	}
}
