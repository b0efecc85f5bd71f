package sandbox

import (
	"context"
	"maps"
	"sync"
	"time"
)

const (
	// A size is popular from its popularAfter'th use, until it has had none for popularFor.
	popularAfter = 3
	popularFor   = 5 * time.Minute
	mostPopular  = 4
	mostCounted  = 256
)

// popularity counts the uses of sizes other than the default, which has its pools for good.
type popularity[Size comparable] struct {
	// atOnce makes a size popular from its first use.
	atOnce bool

	mu     sync.Mutex
	bySize map[Size]*uses
	kept   int
}

type uses struct {
	count int
	last  time.Time
	kept  bool
}

// use reports whether it has made a size popular. The caller must then end with forget.
func (p *popularity[Size]) use(size Size) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.bySize, func(_ Size, u *uses) bool { return !u.kept && time.Since(u.last) >= popularFor })
	if p.bySize == nil {
		p.bySize = make(map[Size]*uses)
	}
	if p.bySize[size] == nil {
		if len(p.bySize) == mostCounted {
			return false
		}
		p.bySize[size] = &uses{}
	}
	u := p.bySize[size]
	u.count, u.last = u.count+1, time.Now()
	if u.kept || (u.count < popularAfter && !p.atOnce) || p.kept == mostPopular {
		return false
	}
	u.kept = true
	p.kept++
	return true
}

// awaitLull returns when a size is no longer popular, or ctx has ended.
func (p *popularity[Size]) awaitLull(ctx context.Context, size Size) {
	for ctx.Err() == nil {
		p.mu.Lock()
		left := popularFor - time.Since(p.bySize[size].last)
		p.mu.Unlock()
		if left <= 0 {
			return
		}
		select {
		case <-time.After(left):
		case <-ctx.Done():
		}
	}
}

func (p *popularity[Size]) forget(size Size) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.bySize, size)
	p.kept--
}

// whilePopular counts a use. If that makes the size popular, keep runs in the background, until its context ends.
func (p *popularity[Size]) whilePopular(m *Manager, size Size, keep func(context.Context)) {
	if !p.use(size) {
		return
	}
	ctx, done, err := m.beginRequest(context.Background())
	if err != nil {
		p.forget(size)
		return
	}
	go func() {
		defer done()
		defer p.forget(size)
		ctx, stop := context.WithCancel(ctx)
		var keeping sync.WaitGroup
		keeping.Go(func() { keep(ctx) })
		p.awaitLull(ctx, size)
		stop()
		keeping.Wait()
	}()
}

// popularShare is the size of a pool that nobody has asked for, and what all pools may hold for it to grow.
func (m *Manager) popularShare() (size int, budget int64) {
	return m.config.PoolSize / 4, int64(m.config.PoolMemoryMiB) << 20 / 2
}

// countCreate gives a built-in template a pool in each popular size.
func (m *Manager) countCreate(s *source, k kind) {
	size, budget := m.popularShare()
	if size == 0 || !k.isShared() || m.config.Limits.isDefault(k.shape) {
		return
	}
	s.popularKinds.whilePopular(m, k, func(ctx context.Context) { m.offerPopularPool(ctx, s, k, size, budget) })
}

func (m *Manager) offerPopularPool(ctx context.Context, s *source, k kind, size int, budget int64) {
	if t := s.templates.find(k); t != nil {
		defer s.templates.release(t)
		m.offerPool(ctx, s.popular, t, size, budget)
	}
}

// countSpare keeps spares for each popular shape.
func (m *Manager) countSpare(shape Resources) {
	s := m.source.Load()
	size, budget := m.popularShare()
	usual := m.config.Limits
	usual.Isolation = shape.Isolation
	if s == nil || size == 0 || shape == spareShape(usual.defaultShape()) {
		return
	}
	s.popularSpares.whilePopular(m, shape, func(ctx context.Context) {
		spares := m.startSpares(ctx, shape, size, budget)
		m.machines.spares.Store(shape, spares)
		<-ctx.Done()
		m.machines.spares.Delete(shape)
		spares.close()
	})
}
