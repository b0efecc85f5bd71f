package registry

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxRequests is how many requests a project may have open at one registry, with one login.
	maxRequests = 6
	// maxRetryAfter is the longest rate limit whose end is worth waiting for.
	maxRetryAfter = 15 * time.Minute
	// maxHold bounds a Retry-After. After that time the registry is asked again.
	maxHold = 24 * time.Hour
	// maxIdleThrottles bounds what is remembered of the registries from which a project is not pulling.
	maxIdleThrottles = 64
)

// Limiter keeps the clients of one project together within each registry's rate limit. Its zero value is ready to use.
//
// Projects share nothing here, so that none can hold up another's pulls or learn of them.
type Limiter struct {
	mu        sync.Mutex
	byProject map[string]map[throttleKey]*throttle
}

// throttleKey has the user, since a registry gives each login a limit of its own.
type throttleKey struct{ registry, user string }

// throttle is what the clients of one registry share.
type throttle struct {
	// clients is guarded by the limiter's lock.
	clients int
	// requests has an element for each open request.
	requests chan struct{}
	// hasAnswered tells a registry that is restarting from a name that is wrong.
	hasAnswered atomic.Bool
	// isQuotaUsedUp is set if the last RateLimit-Remaining was zero.
	isQuotaUsedUp atomic.Bool

	mu        sync.Mutex
	heldUntil time.Time
}

func (l *Limiter) acquire(project string, key throttleKey) (_ *throttle, release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byProject == nil {
		l.byProject = make(map[string]map[throttleKey]*throttle)
	}
	if l.byProject[project] == nil {
		l.byProject[project] = make(map[throttleKey]*throttle)
	}
	throttles := l.byProject[project]
	t := throttles[key]
	if t == nil {
		t = &throttle{requests: make(chan struct{}, maxRequests)}
		throttles[key] = t
	}
	t.clients++
	return t, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		t.clients--
		if t.clients == 0 && len(throttles) > maxIdleThrottles {
			delete(throttles, key)
		}
	}
}

func (t *throttle) holdFor(duration time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	until := time.Now().Add(min(duration, maxHold))
	if until.After(t.heldUntil) {
		t.heldUntil = until
	}
}

// hold returns how long requests are still held back. That may be negative.
func (t *throttle) hold() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Until(t.heldUntil)
}
