package pool

import (
	"context"
	"sync"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/tasks"
)

// requestedPools are those that templates have asked for. Each has a goroutine that owns it.
type requestedPools struct {
	// booting lets their templates boot one at a time.
	booting tasks.Slots

	// mu is held for a whole SetPools. The goroutines never take it.
	mu    sync.Mutex
	byKey map[key]requestedPool
}

type requestedPool struct {
	size int
	stop context.CancelFunc
	done chan struct{}
}

// SetPools replaces all the pools of the projects' templates. They fill in the background.
func (p *Provider) SetPools(requests []sandbox.PoolRequest) {
	wanted := p.mergeRequests(requests)
	p.requested.mu.Lock()
	defer p.requested.mu.Unlock()
	for k, running := range p.requested.byKey {
		if wanted[k].Size != running.size {
			running.stop()
			<-running.done
			delete(p.requested.byKey, k)
		}
	}
	for k, request := range wanted {
		if _, isRunning := p.requested.byKey[k]; isRunning {
			continue
		}
		done, err := p.Tasks.Begin()
		if err != nil {
			return
		}
		ctx, stop := context.WithCancel(p.Tasks.Context())
		running := requestedPool{size: request.Size, stop: stop, done: make(chan struct{})}
		p.requested.byKey[k] = running
		go func() {
			defer done()
			defer close(running.done)
			p.runRequested(ctx, k, request)
		}()
	}
}

// mergeRequests gives templates that are made from the same things one pool, of the largest size asked for.
func (p *Provider) mergeRequests(requests []sandbox.PoolRequest) map[key]sandbox.PoolRequest {
	merged := make(map[key]sandbox.PoolRequest)
	for _, request := range requests {
		resources, err := p.Specs.ResourcesOf(request.Project, request.Spec)
		if err != nil || request.Size <= 0 {
			continue
		}
		k := keyOf(request.Project, request.Spec, resources)
		request.Size = max(request.Size, merged[k].Size)
		merged[k] = request
	}
	return merged
}

func (p *Provider) runRequested(ctx context.Context, wanted key, request sandbox.PoolRequest) {
	select {
	case <-p.prepared:
	case <-ctx.Done():
		return
	}
	// The server's own pools can always have the last quarter.
	allowed := allowance{size: request.Size, budget: p.memoryBudget() * 3 / 4}
	for pause := retryPause; ; pause = min(2*pause, longestRetryPause) {
		t, err := p.bootRequested(ctx, request.Project, wanted, allowed.budget)
		if t != nil {
			p.runPool(ctx, p.custom, t, allowed)
			p.templates.release(t)
			return
		}
		if err != nil && ctx.Err() == nil {
			p.Log.Warn("a template goes without its pool for now", "project", request.Project, "error", err)
		}
		if tasks.Sleep(ctx, pause) != nil {
			return
		}
	}
}

// bootRequested returns neither a template nor an error while the pools have used up their budget.
func (p *Provider) bootRequested(ctx context.Context, project string, wanted key, budget int64) (*template, error) {
	if err := p.requested.booting.Take(ctx); err != nil {
		return nil, err
	}
	defer p.requested.booting.Free()
	if p.pooledBytes.Load() >= budget {
		return nil, nil
	}
	return p.admitAndBoot(ctx, project, wanted)
}
