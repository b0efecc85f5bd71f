// Package quota holds each project to its share of the server: what it runs at once, and how fast it asks.
package quota

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"ramet/internal/sys/errdefs"
)

// Use is a number of running sandboxes, and the sum of their sizes.
type Use struct {
	Sandboxes int `json:"sandboxes,omitempty"`
	CPUs      int `json:"cpus,omitempty"`
	MemoryMiB int `json:"memory_mib,omitempty"`
	GPUs      int `json:"gpus,omitempty"`
}

// Plus adds another, or with a sign of -1 takes it away.
func (u Use) Plus(other Use, sign int) Use {
	return Use{u.Sandboxes + sign*other.Sandboxes, u.CPUs + sign*other.CPUs, u.MemoryMiB + sign*other.MemoryMiB, u.GPUs + sign*other.GPUs}
}

// Quota is a project's limits. Zero is no limit.
type Quota struct {
	Use
	RequestsPerSecond int `json:"requests_per_second,omitempty"`
	// VolumeMiB bounds the sizes of its volumes together, used or not.
	VolumeMiB   int `json:"volume_mib,omitempty"`
	ArtifactMiB int `json:"artifact_mib,omitempty"`
	// Isolation is that of its sandboxes, unless they or their templates name one.
	Isolation string `json:"isolation,omitempty"`
}

// Store keeps quotas. A write that has returned survives a power cut.
type Store interface {
	PutQuota(ctx context.Context, project string, quota Quota) error
	Quotas(ctx context.Context) (map[string]Quota, error)
	// Running adds up a project's sandboxes on all nodes.
	Running(ctx context.Context, project string) (Use, error)
}

// Ledger knows each project's quota and use.
type Ledger struct {
	store   Store
	writing sync.Mutex

	mu      sync.Mutex
	quotas  map[string]Quota
	used    map[string]Use
	buckets map[bucket]*rate.Limiter
	// allowed counts the requests since countedAt.
	allowed   map[bucket]int
	countedAt time.Time
}

type bucket struct {
	project string
	tokens  bool
}

// Open loads the quotas. Nothing is in use yet.
func Open(ctx context.Context, store Store) (*Ledger, error) {
	quotas, err := store.Quotas(ctx)
	return &Ledger{store: store, quotas: quotas, used: make(map[string]Use), buckets: make(map[bucket]*rate.Limiter), allowed: make(map[bucket]int)}, err
}

// Reload takes up what other nodes have changed.
func (l *Ledger) Reload(ctx context.Context) error {
	quotas, err := l.store.Quotas(ctx)
	if err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.quotas = quotas
		clear(l.buckets)
	}
	return err
}

// Running returns a project's use on all nodes. In a fleet, the store holds that to the quota.
func (l *Ledger) Running(ctx context.Context, project string) (Use, error) {
	return l.store.Running(ctx, project)
}

// Get returns a project's quota, and its use of this host.
func (l *Ledger) Get(project string) (Quota, Use) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.quotas[project], l.used[project]
}

// Set replaces a quota. What runs beyond it runs on.
func (l *Ledger) Set(ctx context.Context, project string, quota Quota) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	if err := l.store.PutQuota(context.WithoutCancel(ctx), project, quota); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.quotas[project] = quota
	delete(l.buckets, bucket{project, false})
	delete(l.buckets, bucket{project, true})
	return nil
}

// Take counts more use, if the quota has room for it.
func (l *Ledger) Take(project string, more Use) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	most, total := l.quotas[project], l.used[project].Plus(more, 1)
	for _, amount := range []struct {
		unit              string
		more, most, total int
	}{
		{"sandboxes", more.Sandboxes, most.Sandboxes, total.Sandboxes},
		{"CPUs", more.CPUs, most.CPUs, total.CPUs},
		{"MiB of memory", more.MemoryMiB, most.MemoryMiB, total.MemoryMiB},
		{"GPUs", more.GPUs, most.GPUs, total.GPUs},
	} {
		if amount.more > 0 && amount.most != 0 && amount.total > amount.most {
			return errdefs.New(errdefs.LimitReached, "this would pass the project's quota of %d %s; pause or delete a sandbox", amount.most, amount.unit)
		}
	}
	l.used[project] = total
	return nil
}

// Adopt counts what is running already, whatever the quota.
func (l *Ledger) Adopt(project string, more Use) { l.add(project, more, 1) }

// Give returns what was taken or adopted.
func (l *Ledger) Give(project string, less Use) { l.add(project, less, -1) }

func (l *Ledger) add(project string, use Use, sign int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.used[project] = l.used[project].Plus(use, sign)
}

// Request counts one request. Sandboxes' tokens have an allowance apart, so that their holders cannot shut the project's keys out.
func (l *Ledger) Request(project string, byToken bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	most, name := l.quotas[project].RequestsPerSecond, bucket{project, byToken}
	if most == 0 {
		return nil
	} else if l.buckets[name] == nil {
		l.buckets[name] = rate.NewLimiter(rate.Limit(most), most)
	}
	if !l.buckets[name].Allow() {
		return errdefs.New(errdefs.RateLimited, "the project may make %d requests a second", most)
	}
	l.allowed[name]++
	return nil
}

func (b bucket) key() string { return fmt.Sprint(b.tokens, " ", b.project) }

// Rates returns the requests a second since it was last called, for the other nodes' ShareRates.
func (l *Ledger) Rates() map[string]float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	rates := make(map[string]float64)
	for name, count := range l.allowed {
		rates[name.key()] = float64(count) / time.Since(l.countedAt).Seconds()
	}
	clear(l.allowed)
	l.countedAt = time.Now()
	return rates
}

// ShareRates leaves this node what the others do not use of each limit, and at least an equal part.
func (l *Ledger) ShareRates(others map[string]float64, nodes int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, limiter := range l.buckets {
		most := float64(l.quotas[name.project].RequestsPerSecond)
		limiter.SetLimit(rate.Limit(max(most-others[name.key()], most/float64(nodes))))
	}
}
