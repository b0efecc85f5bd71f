package budget

import (
	"sync"
	"sync/atomic"
	"time"
)

// Queues are measured, and not reserved: the kernel lets a socket's grow to
// many megabytes, which a fast download needs and most connections never use.
const (
	// A sandbox's queues are measured after this much traffic, plus some for each claim, which keeps the cost in proportion.
	bytesPerMeasure       = 4 << 20
	bytesPerMeasuredClaim = 64 << 10
	// Queues go on filling after the traffic has stalled, so a timer measures them until they are empty.
	whileBusy    = 250 * time.Millisecond
	whileStalled = 2 * time.Second
)

type queue struct{ bytes func() int64 }

// Watch counts a queue's bytes towards the claim, until stop is called.
func (c *Claim) Watch(bytes func() int64) (stop func()) {
	b := c.account.budget
	q := &queue{bytes: bytes}
	b.mu.Lock()
	if c.queues == nil {
		c.queues = make(map[*queue]bool)
	}
	c.queues[q] = true
	b.mu.Unlock()
	c.account.NoteTraffic(0)
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(c.queues, q)
	}
}

// NoteTraffic reports traffic, which may have filled a queue. The caller must hold no lock that measuring takes.
func (a *Account) NoteTraffic(bytes int64) {
	s := &a.sampler
	if s.untilNext.Add(-bytes) < 0 {
		s.measureNow()
	}
	if !s.busy.Swap(true) {
		s.schedule(whileBusy)
	}
}

// sampler decides when an account is measured. An account without traffic and with empty queues has no timer.
type sampler struct {
	measure func() (queued int64, claims int)
	// untilNext counts down the bytes. busy is set by traffic since the timer last fired.
	untilNext atomic.Int64
	busy      atomic.Bool
	measuring sync.Mutex

	mu    sync.Mutex
	timer *time.Timer
}

func (s *sampler) measureNow() (queued int64) {
	s.untilNext.Store(bytesPerMeasure) // Other connections go on meanwhile.
	s.measuring.Lock()
	defer s.measuring.Unlock()
	queued, claims := s.measure()
	s.untilNext.Store(bytesPerMeasure + bytesPerMeasuredClaim*int64(claims))
	return queued
}

func (s *sampler) schedule(after time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.busy.Load() {
		after = whileBusy
	}
	if s.timer == nil {
		s.timer = time.AfterFunc(after, s.fire)
		return
	}
	s.timer.Reset(after)
}

func (s *sampler) fire() {
	wasBusy := s.busy.Swap(false)
	queued := s.measureNow()
	if wasBusy {
		s.schedule(whileBusy)
	} else if queued > 0 {
		s.schedule(whileStalled)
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
		c.addLocked(Amount{Memory: bytes - c.queued})
		c.queued = bytes
		total += bytes
	}
	a.enforceLocked()
	return total, len(queued)
}
