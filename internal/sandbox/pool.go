package sandbox

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"ramet/internal/sys/errdefs"
)

const (
	// refillPause is how long after a hand-out the pool leaves the CPUs to the
	// callers, as long as it still has something for the next one.
	refillPause = 25 * time.Millisecond
	// retryPause follows a failed refill, or a lack of memory.
	retryPause = time.Second
	// longestRetryPause is what that grows to while a template's start command keeps failing.
	longestRetryPause = 10 * time.Minute
)

// pool keeps machines ready. Each is handed out once, and never comes back.
type pool struct {
	ctx      context.Context
	machines *machines
	make     func(ctx context.Context, spawned func(Machine)) (*vessel, error)
	size     int
	workers  int
	// mayGrow is asked before each refill.
	mayGrow func() bool
	// pooledBytes is shared by all pools. Each entry counts as entryBytes, which is what the first one took.
	pooledBytes *atomic.Int64
	entryBytes  int64

	mu      sync.Mutex
	ready   []*vessel
	filling []*refill
	// quietAt is when the callers will have been quiet for long enough; retryAt is a hard limit.
	quietAt, retryAt time.Time
	startRetryPause  time.Duration
	timer            *time.Timer
	running          sync.WaitGroup
	filledOnce       chan struct{}
}

// refill is a restore in progress.
type refill struct {
	cancel context.CancelFunc
	done   chan struct{}
	vessel *vessel
	err    error

	// mu orders the two changes of priority.
	mu      sync.Mutex
	machine Machine
	claimed bool
}

func (m *Manager) startPool(ctx context.Context, size int, budget int64, start func(context.Context, func(Machine)) (*vessel, error)) *pool {
	p := &pool{ctx: ctx, machines: m.machines, make: start, size: size, workers: m.config.Limits.CPUs, pooledBytes: &m.pooledBytes, filledOnce: make(chan struct{})}
	p.mayGrow = func() bool {
		return m.pooledBytes.Load() < budget && m.admission.spareMemory()
	}
	p.timer = time.AfterFunc(time.Hour, p.refill)
	p.refill()
	return p
}

// takeReady returns a ready machine, or nil.
func (p *pool) takeReady() *vessel {
	for {
		p.mu.Lock()
		if len(p.ready) == 0 {
			p.mu.Unlock()
			return nil
		}
		v := p.ready[0]
		p.ready = p.ready[1:]
		p.pooledBytes.Add(-p.entryBytes)
		p.quietAt = time.Now().Add(refillPause)
		if len(p.ready) == 0 {
			p.timer.Reset(0)
		} else {
			p.timer.Reset(refillPause)
		}
		p.mu.Unlock()
		if (v.agent == nil || v.agent.Err() == nil) && v.SetIdle(false) == nil {
			return v
		}
		p.machines.discard(v) // It died while it waited.
	}
}

// takeSoonest also waits for the refill that will be ready first, if there is one.
func (p *pool) takeSoonest(ctx context.Context) *vessel {
	if v := p.takeReady(); v != nil {
		return v
	}
	p.mu.Lock()
	if len(p.filling) == 0 {
		p.mu.Unlock()
		return nil
	}
	r := p.filling[0]
	p.filling = p.filling[1:]
	p.quietAt = time.Now().Add(refillPause)
	p.timer.Reset(0)
	p.mu.Unlock()
	return r.claim(ctx)
}

func (r *refill) claim(ctx context.Context) *vessel {
	r.mu.Lock()
	r.claimed = true
	if r.machine != nil {
		_ = r.machine.SetIdle(false) // This fails only if it is gone, and then so does the restore.
	}
	r.mu.Unlock()
	defer context.AfterFunc(ctx, r.cancel)()
	<-r.done
	return r.vessel
}

func (r *refill) spawned(machine Machine) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.machine = machine; !r.claimed {
		_ = machine.SetIdle(true) // It would only be less polite.
	}
}

func (p *pool) refill() {
	for p.wantsRefill() {
		if !p.mayGrow() {
			p.pause()
			return
		}
		ctx, cancel := context.WithCancel(p.ctx)
		r := &refill{cancel: cancel, done: make(chan struct{})}
		p.mu.Lock()
		if p.hasRoomLocked() {
			p.filling = append(p.filling, r)
			p.running.Go(func() { p.fill(ctx, r) })
		} else {
			cancel()
		}
		p.mu.Unlock()
	}
}

func (p *pool) hasRoomLocked() bool {
	return p.ctx.Err() == nil && len(p.filling) < p.workers && len(p.ready)+len(p.filling) < p.size
}

func (p *pool) wantsRefill() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.ready) >= p.size {
		p.settleLocked()
	}
	if !p.hasRoomLocked() {
		return false
	}
	wait := time.Until(p.retryAt)
	if len(p.ready) > 0 {
		wait = max(wait, time.Until(p.quietAt))
	}
	if wait > 0 {
		p.timer.Reset(wait)
	}
	return wait <= 0
}

func (p *pool) fill(ctx context.Context, r *refill) {
	defer r.cancel()
	r.vessel, r.err = p.make(ctx, r.spawned)
	close(r.done)
	p.mu.Lock()
	if i := slices.Index(p.filling, r); i >= 0 {
		p.filling = slices.Delete(p.filling, i, i+1)
		if r.err == nil {
			p.ready = append(p.ready, r.vessel)
			p.startRetryPause = 0
			if p.entryBytes == 0 {
				p.entryBytes = max(1<<20, r.vessel.ownMemory())
			}
			p.pooledBytes.Add(p.entryBytes)
		}
	}
	p.mu.Unlock()
	if r.err != nil && ctx.Err() == nil {
		p.pauseAfter(r.err)
	}
	p.refill()
}

// ownMemory is what destroying it would free.
func (v *vessel) ownMemory() (bytes int64) {
	for key, held := range v.MemoryInUse() {
		if v.ownsLayers || key == v.ID() {
			bytes += held
		}
	}
	return bytes
}

func (p *pool) pauseAfter(err error) {
	if !errdefs.Is(err, errdefs.Invalid) {
		p.machines.log.Error("the pool could not be refilled", "error", err)
		p.pause()
		return
	}
	p.machines.log.Warn("a template's start command failed in its pool", "error", err)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.startRetryPause = min(max(retryPause, 2*p.startRetryPause), longestRetryPause)
	p.pauseLocked(p.startRetryPause)
}

func (p *pool) pause() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pauseLocked(retryPause)
}

func (p *pool) pauseLocked(wait time.Duration) {
	p.retryAt = time.Now().Add(wait)
	p.timer.Reset(wait)
	p.settleLocked()
}

// settleLocked says that the pool is as full as it can get for now.
func (p *pool) settleLocked() {
	select {
	case <-p.filledOnce:
	default:
		close(p.filledOnce)
	}
}

// drain gives up the ready machines.
func (p *pool) drain() {
	p.mu.Lock()
	ready := p.ready
	p.ready = nil
	p.pooledBytes.Add(-p.entryBytes * int64(len(ready)))
	p.mu.Unlock()
	for _, v := range ready {
		_ = v.SetIdle(false) // So that it dies without delay.
		p.machines.discard(v)
	}
	p.pause()
}

// close must follow the end of p.ctx.
func (p *pool) close() {
	p.mu.Lock() // After this, no refill can start.
	p.timer.Stop()
	p.mu.Unlock()
	p.running.Wait()
	p.drain()
	p.timer.Stop()
}
