package budget

import (
	"sync"
	"sync/atomic"
	"time"
)

// Queues are measured, and not reserved: the kernel lets a socket's grow to
// many megabytes, which a fast download needs and most connections never use.
const (
	// A sandbox's are measured whenever this much has passed, and more for each claim, which keeps the cost in proportion.
	bytesPerMeasure, bytesPerMeasuredClaim = 4 << 20, 64 << 10
	// They go on filling once the traffic has stalled, so they are measured again until they are empty.
	whileBusy, whileStalled = 250 * time.Millisecond, 2 * time.Second
)

type queue struct{ bytes func() int64 }

// Watch counts a queue's bytes towards the claim, until stop is called.
func (c *Claim) Watch(bytes func() int64) (stop func()) {
	b, q := c.account.budget, &queue{bytes}
	b.mu.Lock()
	if c.queues == nil {
		c.queues = make(map[*queue]bool)
	}
	c.queues[q] = true
	b.mu.Unlock()
	c.account.Passed(0)
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(c.queues, q)
	}
}

// Passed tells of traffic, which may have filled a queue. The caller holds no lock that measuring takes.
func (a *Account) Passed(bytes int64) {
	g := &a.gauge
	if g.untilNext.Add(-bytes) < 0 {
		g.measureNow()
	}
	if !g.busy.Swap(true) {
		g.schedule(whileBusy)
	}
}

// gauge decides when an account is measured. One without traffic and with empty queues has no timer.
type gauge struct {
	measure func() (queued int64, claims int)
	// untilNext counts down the bytes. busy is set by traffic since the timer last fired.
	untilNext atomic.Int64
	busy      atomic.Bool
	measuring sync.Mutex

	mu    sync.Mutex
	timer *time.Timer
}

func (g *gauge) measureNow() (queued int64) {
	g.untilNext.Store(bytesPerMeasure) // Others go on meanwhile.
	g.measuring.Lock()
	defer g.measuring.Unlock()
	queued, claims := g.measure()
	g.untilNext.Store(bytesPerMeasure + bytesPerMeasuredClaim*int64(claims))
	return queued
}

func (g *gauge) schedule(after time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.busy.Load() {
		after = whileBusy
	}
	if g.timer == nil {
		g.timer = time.AfterFunc(after, g.fire)
		return
	}
	g.timer.Reset(after)
}

func (g *gauge) fire() {
	wasBusy := g.busy.Swap(false)
	queued := g.measureNow()
	if wasBusy {
		g.schedule(whileBusy)
	} else if queued > 0 {
		g.schedule(whileStalled)
	}
}

// measure brings the claims up to date, and evicts what no longer fits.
func (a *Account) measure() (total int64, claims int) {
	b := a.budget
	queues := make(map[*queue]*Claim)
	queued := make(map[*Claim]int64)
	b.mu.Lock()
	for c := range a.claims {
		queued[c] = 0
		for q := range c.queues {
			queues[q] = c
		}
	}
	b.mu.Unlock()

	for q, c := range queues {
		queued[c] += q.bytes()
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	for c, bytes := range queued {
		c.addLocked(Amount{Memory: bytes - c.queued}, 1)
		c.queued = bytes
		total += bytes
	}
	a.enforceLocked()
	return total, len(queued)
}
