package sandbox

import (
	"context"
	"sync"
	"time"
)

// MaxPool bounds one template's.
const MaxPool = 256

// PoolRequest asks for sandboxes of a project's template to be kept ready.
type PoolRequest struct {
	Project string
	Spec    TemplateSpec
	Size    int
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
	wanted, projects := make(map[kind]int), make(map[kind]string)
	for _, r := range requests {
		if shape, err := m.completeFor(r.Project, r.Spec); err == nil && r.Size > 0 {
			k := r.Spec.kind(r.Project, shape)
			wanted[k], projects[k] = max(wanted[k], r.Size), r.Project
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
			m.keepPool(ctx, projects[k], k, size)
		}()
	}
}

func (m *Manager) keepPool(ctx context.Context, project string, k kind, size int) {
	select {
	case <-m.prepared:
	case <-ctx.Done():
		return
	}
	// The server's own pools can always have the last quarter.
	s, budget := m.source.Load(), int64(m.config.PoolMemoryMiB)<<20*3/4
	t := m.awaitTemplate(ctx, project, k, budget)
	if t == nil {
		return
	}
	defer s.templates.release(t)
	m.offerPool(ctx, s.custom, t, size, budget)
}

// awaitTemplate boots the pools' templates one at a time, and tries again until ctx ends.
func (m *Manager) awaitTemplate(ctx context.Context, project string, k kind, budget int64) *template {
	for pause := time.Second; ; pause = min(2*pause, 10*time.Minute) {
		unlock, err := m.lockKey(ctx, "", "\npools")
		if err != nil {
			return nil
		}
		var t *template
		if m.pooledBytes.Load() < budget {
			t, err = m.acquireAdmitted(ctx, project, k)
		}
		if unlock(); t != nil {
			return t
		} else if err != nil && ctx.Err() == nil {
			m.config.Log.Warn("a template goes without its pool for now", "project", project, "error", err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil
		}
	}
}
