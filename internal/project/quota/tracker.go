package quota

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Tracker knows each project's quota, and what the project uses on this host.
type Tracker struct {
	store Store
	// writing keeps the store and the map in the same order. It is taken before mu.
	writing sync.Mutex

	mu      sync.Mutex
	quotas  map[string]Quota
	used    map[string]Use
	buckets map[bucket]*rate.Limiter
	// allowed counts the requests of each bucket since countedAt.
	allowed   map[bucket]int
	countedAt time.Time
}

// Open loads the quotas. Nothing is in use yet.
func Open(ctx context.Context, store Store) (*Tracker, error) {
	quotas, err := store.Quotas(ctx)
	if err != nil {
		return nil, err
	}
	return &Tracker{
		store:   store,
		quotas:  quotas,
		used:    make(map[string]Use),
		buckets: make(map[bucket]*rate.Limiter),
		allowed: make(map[bucket]int),
	}, nil
}

// Reload reads the quotas again, since other nodes may have changed them.
func (t *Tracker) Reload(ctx context.Context) error {
	quotas, err := t.store.Quotas(ctx)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.quotas = quotas
	clear(t.buckets)
	return nil
}

// Running returns a project's use on all nodes. The store that they share holds that use to the quota.
func (t *Tracker) Running(ctx context.Context, project string) (Use, error) {
	return t.store.Running(ctx, project)
}

// Get returns a project's quota, and its use of this host.
func (t *Tracker) Get(project string) (Quota, Use) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.quotas[project], t.used[project]
}

// Set replaces a quota. Sandboxes that run beyond the new quota run on.
func (t *Tracker) Set(ctx context.Context, project string, quota Quota) error {
	t.writing.Lock()
	defer t.writing.Unlock()
	if err := t.store.PutQuota(context.WithoutCancel(ctx), project, quota); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.quotas[project] = quota
	delete(t.buckets, bucket{project: project})
	delete(t.buckets, bucket{project: project, forTokens: true})
	return nil
}

// Take counts more use, if the quota has room for it.
func (t *Tracker) Take(project string, more Use) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.quotas[project].checkRoom(t.used[project], more); err != nil {
		return err
	}
	t.used[project] = t.used[project].Plus(more)
	return nil
}

// Adopt counts what is running already, whatever the quota says.
func (t *Tracker) Adopt(project string, more Use) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.used[project] = t.used[project].Plus(more)
}

// Give returns what was taken or adopted.
func (t *Tracker) Give(project string, less Use) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.used[project] = t.used[project].Minus(less)
}
