package sandbox

import (
	"context"
	"sync"
)

// MaxPool bounds one template's.
const MaxPool = 256

// PoolRequest asks for sandboxes of a project's template to be kept ready.
type PoolRequest struct {
	Project   string
	Blueprint Blueprint
	Size      int
}

// customPools are those that templates have asked for. Each has a goroutine that owns it.
type customPools struct {
	mu     sync.Mutex
	byKind map[kind]customPool
}

type customPool struct {
	size int
	stop context.CancelFunc
	done chan struct{}
}

// SetPools replaces all the pools of the projects' templates. They fill in the background.
func (m *Manager) SetPools(requests []PoolRequest) {
	wanted := make(map[kind]int)
	for _, r := range requests {
		if shape, err := m.Complete(r.Blueprint); err == nil && r.Size > 0 {
			k := r.Blueprint.kind(r.Project, shape)
			wanted[k] = max(wanted[k], r.Size)
		}
	}
	m.customPools.mu.Lock()
	defer m.customPools.mu.Unlock()
	for k, p := range m.customPools.byKind {
		if wanted[k] != p.size {
			p.stop()
			<-p.done
			delete(m.customPools.byKind, k)
		}
	}
	for k, size := range wanted {
		if _, running := m.customPools.byKind[k]; running {
			continue
		}
		ctx, done, err := m.beginRequest(context.Background())
		if err != nil {
			return
		}
		ctx, stop := context.WithCancel(ctx)
		p := customPool{size, stop, make(chan struct{})}
		m.customPools.byKind[k] = p
		go func() {
			defer done()
			defer close(p.done)
			m.keepPool(ctx, k, size)
		}()
	}
}

func (m *Manager) keepPool(ctx context.Context, k kind, size int) {
	select {
	case <-m.prepared:
	case <-ctx.Done():
		return
	}
	s := m.source.Load()
	t, err := s.templates.acquire(ctx, k)
	if err != nil {
		if ctx.Err() == nil {
			m.config.Log.Warn("a template goes without its pool", "error", err)
		}
		return
	}
	defer s.templates.release(t)
	p := m.startPool(ctx, size, m.entriesOf(t))
	s.mu.Lock()
	s.custom[k] = p
	s.mu.Unlock()
	<-ctx.Done()
	s.mu.Lock()
	delete(s.custom, k)
	s.mu.Unlock()
	p.close()
}
