package pool

import (
	"context"
	"sync"

	"ramet/internal/sandbox"
)

// Copies of a running program draw the same random numbers, and hold the same keys. So when a start command leaves
// programs running, its snapshot is used for one sandbox only, and each further sandbox has the command run anew.

// singleUsePool is how many sandboxes of such a template are kept ready while it is in use, if it asks for no pool.
const singleUsePool = 2

// singleUse holds the snapshot of the boot that showed a template to be of that kind, until a sandbox takes it.
type singleUse struct {
	mu       sync.Mutex
	snapshot sandbox.Snapshot
}

// take returns nil from the second call on.
func (s *singleUse) take() sandbox.Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	saved := s.snapshot
	s.snapshot = nil
	return saved
}

// acquireSingleUse takes no start slot, since the command may take minutes and mostly waits.
func (p *Provider) acquireSingleUse(ctx context.Context, t *template, ready *pool) (*Machine, error) {
	if machine := ready.takeSoonest(ctx); machine != nil {
		return machine, nil
	}
	return p.startSingleUse(ctx, t, nil)
}

// startSingleUse returns a machine whose start command has run for it alone. Saving that run and restoring it keeps
// its programs stopped until it is a sandbox, and leaves them no connection that was made under the template's rules.
func (p *Provider) startSingleUse(ctx context.Context, t *template, spawned func(sandbox.Machine)) (*Machine, error) {
	saved := t.singleUse.take()
	if saved == nil {
		booted, err := p.templates.boot(ctx, t.key, t.loaded, spawned)
		if err != nil {
			return nil, err
		}
		saved = booted.snapshot
	}
	defer saved.Close()
	machine, err := p.Machines.restore(ctx, sandbox.StartOptions{Spawned: spawned}, saved, Role{})
	if err != nil {
		return nil, err
	}
	machine.ownsLayers = true
	return machine, nil
}

// countSingleUse keeps a small pool for as long as a single-use template is in use.
func (p *Provider) countSingleUse(used key) {
	allowed := p.popularAllowance()
	if allowed.size == 0 || !used.startsPrograms || p.hasCustomPool(used) {
		return
	}
	t := p.templates.find(used)
	if t == nil {
		return
	}
	defer p.templates.release(t)
	if !t.isSingleUse() {
		return
	}
	allowed.size = min(allowed.size, singleUsePool)
	p.popularSingleUse.count(p.Tasks, used, func(ctx context.Context) { p.runPopularPool(ctx, used, allowed) })
}
