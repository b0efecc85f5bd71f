package pool

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

const (
	// refillPause is how long after a hand-out the pool leaves the CPUs to the
	// callers, as long as it still has something for the next one.
	refillPause = 25 * time.Millisecond
	// prestartPause takes its place for prestarted machines, while more than half of them are left.
	// A fork or a resume is not over with the hand-out: the restore and the first commands are yet to come.
	prestartPause = 100 * time.Millisecond
	// retryPause follows a failed refill, or a lack of memory.
	retryPause = time.Second
	// longestRetryPause is what that grows to while a template's start command keeps failing.
	longestRetryPause = 10 * time.Minute
)

// starter makes one entry of a pool. spawned is as in sandbox.StartOptions.
type starter func(ctx context.Context, spawned func(sandbox.Machine)) (*Machine, error)

// pool keeps machines ready. Each is handed out once, and never comes back. A nil pool has nothing to hand out.
type pool struct {
	ctx      context.Context
	machines *Machines
	start    starter
	size     int
	workers  int
	// longPause is refillPause for as long as the pool is more than half full.
	longPause time.Duration
	// mayGrow is asked before each refill.
	mayGrow func() bool
	// pooledBytes is shared by all pools.
	pooledBytes *atomic.Int64
	running     sync.WaitGroup

	mu      sync.Mutex
	ready   []*Machine
	filling []*refill
	// entryBytes is what the first entry took. Each entry counts as that much.
	entryBytes int64
	// quietAt is when the callers will have been quiet for long enough. No refill begins before retryAt.
	quietAt, retryAt time.Time
	startRetryPause  time.Duration
	timer            *time.Timer
	// settled is closed the first time that the pool is as full as it can get.
	settled chan struct{}
}

// takeReady returns a ready machine, or nil.
func (p *pool) takeReady() *Machine {
	if p == nil {
		return nil
	}
	for machine := p.popReady(); machine != nil; machine = p.popReady() {
		isAlive := machine.Agent == nil || machine.Agent.Err() == nil
		if isAlive && machine.SetIdle(false) == nil {
			return machine
		}
		p.machines.Discard(machine) // It died while it waited.
	}
	return nil
}

func (p *pool) popReady() *Machine {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.ready) == 0 {
		return nil
	}
	machine := p.ready[0]
	p.ready = p.ready[1:]
	p.pooledBytes.Add(-p.entryBytes)
	pause := refillPause
	if len(p.ready) > p.size/2 {
		pause = p.longPause
	}
	p.quietAt = time.Now().Add(pause)
	if len(p.ready) == 0 {
		p.timer.Reset(0)
	} else {
		p.timer.Reset(pause)
	}
	return machine
}

// takeSoonest is takeReady, and otherwise waits for the refill that will be ready first, if there is one.
func (p *pool) takeSoonest(ctx context.Context) *Machine {
	if p == nil {
		return nil
	}
	if machine := p.takeReady(); machine != nil {
		return machine
	}
	if oldest := p.popFilling(); oldest != nil {
		return oldest.claim(ctx)
	}
	return nil
}

func (p *pool) popFilling() *refill {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.filling) == 0 {
		return nil
	}
	oldest := p.filling[0]
	p.filling = p.filling[1:]
	p.quietAt = time.Now().Add(refillPause)
	p.timer.Reset(0)
	return oldest
}

// refill starts as many entries as are due.
func (p *pool) refill() {
	for p.isRefillDue() {
		if !p.mayGrow() {
			p.pause()
			return
		}
		p.startRefill()
	}
}

func (p *pool) startRefill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.hasRoomLocked() {
		return
	}
	ctx, cancel := context.WithCancel(p.ctx)
	r := &refill{cancel: cancel, done: make(chan struct{})}
	p.filling = append(p.filling, r)
	p.running.Go(func() { p.fill(ctx, r) })
}

func (p *pool) hasRoomLocked() bool {
	return p.ctx.Err() == nil && len(p.filling) < p.workers && len(p.ready)+len(p.filling) < p.size
}

// isRefillDue sets the timer if a refill is due only later.
func (p *pool) isRefillDue() bool {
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
		return false
	}
	return true
}

func (p *pool) fill(ctx context.Context, r *refill) {
	defer r.cancel()
	machine, err := p.start(ctx, r.spawned)
	r.result = machine
	close(r.done)
	p.finish(r)
	if err != nil && ctx.Err() == nil {
		p.pauseAfter(err)
	}
	p.refill()
}

// finish makes a refill's machine ready, unless a caller has claimed it.
func (p *pool) finish(r *refill) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.filling, r)
	if i < 0 {
		return
	}
	p.filling = slices.Delete(p.filling, i, i+1)
	if r.result == nil {
		return
	}
	p.ready = append(p.ready, r.result)
	p.startRetryPause = 0
	if p.entryBytes == 0 {
		p.entryBytes = max(1<<20, r.result.ownMemory())
	}
	p.pooledBytes.Add(p.entryBytes)
}

func (p *pool) pauseAfter(err error) {
	if !errdefs.Is(err, errdefs.Invalid) {
		p.machines.Log.Error("the pool could not be refilled", "error", err)
		p.pause()
		return
	}
	p.machines.Log.Warn("a template's start command failed in its pool", "error", err)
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

func (p *pool) settleLocked() {
	select {
	case <-p.settled:
	default:
		close(p.settled)
	}
}

// drain destroys the ready machines.
func (p *pool) drain() {
	p.mu.Lock()
	ready := p.ready
	p.ready = nil
	p.pooledBytes.Add(-p.entryBytes * int64(len(ready)))
	p.mu.Unlock()
	for _, machine := range ready {
		_ = machine.SetIdle(false) // This only lets it die without delay.
		p.machines.Discard(machine)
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

// refill is an entry that is being started. It runs at idle priority until a caller claims it.
type refill struct {
	cancel context.CancelFunc
	// result is set, unless the start has failed, before done is closed.
	result *Machine
	done   chan struct{}

	// mu orders the two changes of priority.
	mu      sync.Mutex
	machine sandbox.Machine
	claimed bool
}

// claim returns nil if the start fails.
func (r *refill) claim(ctx context.Context) *Machine {
	r.mu.Lock()
	r.claimed = true
	if r.machine != nil {
		_ = r.machine.SetIdle(false) // This fails only if the machine is gone, and then so does the start.
	}
	r.mu.Unlock()
	unwatch := context.AfterFunc(ctx, r.cancel)
	defer unwatch()
	<-r.done
	return r.result
}

func (r *refill) spawned(machine sandbox.Machine) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.machine = machine
	if !r.claimed {
		_ = machine.SetIdle(true) // Without this it only competes with the callers for the CPUs.
	}
}
