package sandbox

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"ramet/internal/sys/errdefs"
)

// source is where new sandboxes come from.
type source struct {
	templates *templates

	mu sync.Mutex
	// pools has one for each built-in template that has been used in the default shape.
	pools, custom, popular map[kind]*pool
	pooled                 []*template

	popularKinds   popularity[kind]
	singleUseKinds popularity[kind]
	popularSpares  popularity[Resources]
}

func (s *source) poolOf(wanted kind) *pool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.custom[wanted], s.pools[wanted], s.popular[wanted])
}

func (s *source) hasCustomPool(wanted kind) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.custom[wanted] != nil
}

func (s *source) allPools() (all []*pool) {
	for _, spares := range s.templates.machines.spares.Range {
		all = append(all, spares.(*pool))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, pools := range []map[kind]*pool{s.pools, s.custom, s.popular} {
		all = slices.AppendSeq(all, maps.Values(pools))
	}
	return all
}

func (s *source) close() {
	for _, p := range s.allPools() {
		p.close()
	}
	for _, t := range s.pooled {
		s.templates.release(t)
	}
	s.templates.forget("")
}

// Prepare snapshots the base image, fills the pool, and opens for creates. It
// must have returned before Close is called.
func (m *Manager) Prepare(ctx context.Context) error {
	blueprint, err := m.BuiltIn(ctx, BaseTemplate)
	if err != nil {
		return err
	}
	if err := m.config.Runtime.Offer(ctx, m.config.Limits.defaultShape().Isolation); err != nil {
		return err
	}
	m.SetProgress("taking the base template's snapshot")
	s := &source{pools: make(map[kind]*pool), custom: make(map[kind]*pool), popular: make(map[kind]*pool), templates: &templates{
		machines: m.machines, slots: make(chan struct{}, m.config.Limits.CPUs), booting: make(map[kind]chan struct{}), byKind: make(map[kind]*template),
	}}
	s.singleUseKinds.atOnce = true
	base, err := s.templates.acquire(ctx, blueprint.kind("", m.config.Limits.defaultShape()))
	if err != nil {
		return err
	}
	defer s.templates.release(base)
	pool := m.poolFor(s, base, m.config.PoolSize)
	m.keepSpares(s, base.kind.shape)
	m.source.Store(s)
	m.SetProgress("filling the pool")
	const fillWait = 3 * time.Second // On a busy host it fills when it can.
	select {
	case <-pool.filledOnce:
	case <-time.After(fillWait):
	case <-ctx.Done():
	}
	close(m.prepared)
	return nil
}

// keepSpares starts a pool of them for a shape, unless it has one.
func (m *Manager) keepSpares(s *source, shape Resources) {
	s.mu.Lock()
	defer s.mu.Unlock()
	shape = spareShape(shape)
	if _, found := m.machines.spares.Load(shape); found {
		return
	}
	m.machines.spares.Store(shape, m.startSpares(m.ctx, shape, m.config.PoolSize/2, int64(m.config.PoolMemoryMiB)<<20))
}

func (m *Manager) startSpares(ctx context.Context, shape Resources, size int, budget int64) *pool {
	if shape.Isolation == MicroVM { // Each is a QEMU.
		size = min(size, 8)
	}
	return m.startPool(ctx, size, budget, func(ctx context.Context, spawned func(Machine)) (*vessel, error) {
		machine, err := m.config.Runtime.Prestart(ctx, StartOptions{ID: m.machines.newID(), Spawned: spawned}, shape)
		return &vessel{Machine: machine}, err
	})
}

// poolFor starts the pool of an acquired template, unless it has one.
func (m *Manager) poolFor(s *source, t *template, size int) *pool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pools[t.kind] != nil {
		return s.pools[t.kind]
	}
	s.pooled = append(s.pooled, s.templates.find(t.kind))
	s.pools[t.kind] = m.startPool(m.ctx, size, int64(m.config.PoolMemoryMiB)<<20, m.entriesOf(t))
	return s.pools[t.kind]
}

// offerPool keeps a pool of an acquired template among the source's, until ctx ends.
func (m *Manager) offerPool(ctx context.Context, among map[kind]*pool, t *template, size int, budget int64) {
	m.pooledBytes.Add(startCost) // for its snapshot
	defer m.pooledBytes.Add(-startCost)
	s, p := m.source.Load(), m.startPool(ctx, size, budget, m.entriesOf(t))
	s.mu.Lock()
	among[t.kind] = p
	s.mu.Unlock()
	<-ctx.Done()
	s.mu.Lock()
	delete(among, t.kind)
	s.mu.Unlock()
	p.close()
}

func (m *Manager) entriesOf(t *template) func(context.Context, func(Machine)) (*vessel, error) {
	return func(ctx context.Context, spawned func(Machine)) (*vessel, error) {
		if t.singleUse != nil {
			return m.machines.startAnew(ctx, t, spawned)
		}
		v, err := m.machines.start(ctx, StartOptions{ID: m.machines.newID(), Spawned: spawned}, t.snapshot, role{})
		if err != nil {
			return nil, err
		}
		if t.kind.startup != (Startup{}) { // Its programs wait until it is a sandbox, with a network.
			return v, nil
		}
		if m.machines.release(v); t.kind.warmUp == "" {
			return v, nil
		}
		if err := v.agent.WarmUp(ctx, t.kind.warmUp); err != nil {
			m.machines.discard(v)
			return nil, err
		}
		return v, nil
	}
}

func (m *Manager) obtain(ctx context.Context, wanted kind) (_ *vessel, err error) {
	limit := m.machines.startTimeout() + wanted.startup.timeout()
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errdefs.New(errdefs.Unavailable, "the host was too busy to start a sandbox in %v", limit))
	defer cancel()
	s := m.source.Load()
	defer func() {
		if err == nil {
			m.countCreate(s, wanted)
			m.runAhead(s, wanted)
		} else if errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil {
			m.config.Log.Warn("a sandbox did not start in time", "error", err)
			err = context.Cause(ctx)
		}
	}()
	pool := s.poolOf(wanted)
	if pool != nil {
		if v := pool.takeReady(); v != nil {
			return v, nil
		}
	}
	t, err := s.templates.acquire(ctx, wanted) // Before a slot is taken, since it may have to be booted.
	if err != nil {
		return nil, err
	}
	defer s.templates.release(t)
	if t.singleUse != nil {
		return m.obtainAnew(ctx, t, pool)
	}
	if err := m.takeStartSlot(ctx); err != nil {
		return nil, err
	}
	defer m.freeStartSlot()
	if pool != nil {
		if v := pool.takeSoonest(ctx); v != nil {
			return v, nil
		}
	} else if m.config.Limits.isDefault(wanted.shape) {
		if m.keepSpares(s, wanted.shape); wanted.isShared() {
			m.poolFor(s, t, m.config.PoolSize/4)
		}
	}
	return m.machines.restore(ctx, t.snapshot, role{})
}
