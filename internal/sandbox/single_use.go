package sandbox

import (
	"context"
	"sync"
)

// Copies of a running program draw the same random numbers, and hold the same keys. So when a start command leaves
// programs running, its snapshot is used for one sandbox only, and each further one has the command run anew.

// unaskedPool is how many sandboxes of such a template are kept ready while it is in use, if it asks for no pool.
const unaskedPool = 2

// singleUse holds the snapshot of the boot that showed a template to be of that kind, until a sandbox takes it.
type singleUse struct {
	mu       sync.Mutex
	snapshot Snapshot
}

// take returns nil from the second call on.
func (s *singleUse) take() Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	snapshot := s.snapshot
	s.snapshot = nil
	return snapshot
}

// startAnew returns a machine whose start command has run for it alone. Saving that run and restoring it keeps
// its programs stopped until it is a sandbox, and leaves them no connection that was made under the template's rules.
func (ms *machines) startAnew(ctx context.Context, t *template, spawned func(Machine)) (*vessel, error) {
	snapshot := t.singleUse.take()
	if snapshot == nil {
		booted, err := ms.bootTemplate(ctx, t.kind, spawned)
		if err != nil {
			return nil, err
		}
		snapshot = booted.snapshot
	}
	defer snapshot.Close()
	v, err := ms.start(ctx, StartOptions{ID: ms.newID(), Spawned: spawned}, snapshot, role{})
	if err != nil {
		return nil, err
	}
	v.ownsLayers = true
	return v, nil
}

// obtainAnew takes no slot for a start, since the command may take minutes and mostly waits.
func (m *Manager) obtainAnew(ctx context.Context, t *template, pool *pool) (*vessel, error) {
	if pool != nil {
		if v := pool.takeSoonest(ctx); v != nil {
			return v, nil
		}
	}
	return m.machines.startAnew(ctx, t, nil)
}

// runAhead counts a create, and keeps a pool for as long as a template whose start command runs anew is in use.
func (m *Manager) runAhead(s *source, k kind) {
	share, budget := m.popularShare()
	if share == 0 || k.startup == (Startup{}) || s.hasCustomPool(k) {
		return
	}
	t := s.templates.find(k)
	if t == nil {
		return
	}
	defer s.templates.release(t)
	if t.singleUse == nil {
		return
	}
	s.singleUseKinds.whilePopular(m, k, func(ctx context.Context) {
		m.offerPopularPool(ctx, s, k, min(share, unaskedPool), budget)
	})
}
