package quota

import (
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"ramet/internal/sys/errdefs"
)

// bucket names one allowance of requests. The sandboxes' tokens have an allowance
// of their own, so that their holders cannot shut the project's keys out.
type bucket struct {
	project   string
	forTokens bool
}

// key is the bucket's name in the messages between nodes.
func (b bucket) key() string { return fmt.Sprint(b.forTokens, " ", b.project) }

// Request counts one request, or refuses it if the project is beyond its rate.
func (t *Tracker) Request(project string, byToken bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	limit := t.quotas[project].RequestsPerSecond
	if limit == 0 {
		return nil
	}
	b := bucket{project: project, forTokens: byToken}
	if t.buckets[b] == nil {
		t.buckets[b] = rate.NewLimiter(rate.Limit(limit), limit)
	}
	if !t.buckets[b].Allow() {
		return errdefs.New(errdefs.RateLimited, "the project may make %d requests a second", limit)
	}
	t.allowed[b]++
	return nil
}

// Rates returns the requests a second since its last call. The other nodes pass their sum to ShareRates.
func (t *Tracker) Rates() map[string]float64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	rates := make(map[string]float64)
	for b, count := range t.allowed {
		rates[b.key()] = float64(count) / time.Since(t.countedAt).Seconds()
	}
	clear(t.allowed)
	t.countedAt = time.Now()
	return rates
}

// ShareRates leaves this node what the other nodes do not use of each limit, and at least an equal part.
func (t *Tracker) ShareRates(others map[string]float64, nodes int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for b, limiter := range t.buckets {
		limit := float64(t.quotas[b.project].RequestsPerSecond)
		unused := limit - others[b.key()]
		equalPart := limit / float64(nodes)
		limiter.SetLimit(rate.Limit(max(unused, equalPart)))
	}
}
