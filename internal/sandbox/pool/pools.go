package pool

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
)

// maxPrestartedMicroVMs is low, since each is a QEMU.
const maxPrestartedMicroVMs = 8

// allowance is how many entries a pool may have, and how much all pools together may hold for it to grow.
type allowance struct {
	size   int
	budget int64
}

func (p *Provider) memoryBudget() int64 {
	return int64(p.MemoryMiB) << 20
}

// poolOf returns nil if there is none.
func (p *Provider) poolOf(wanted key) *pool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return cmp.Or(p.custom[wanted], p.permanent[wanted], p.popular[wanted])
}

func (p *Provider) hasCustomPool(wanted key) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.custom[wanted] != nil
}

func (p *Provider) allPools() []*pool {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := slices.Collect(maps.Values(p.prestarted))
	for _, pools := range []map[key]*pool{p.permanent, p.custom, p.popular} {
		all = slices.AppendSeq(all, maps.Values(pools))
	}
	return all
}

// keepPool gives an acquired template a pool for good, unless it has one.
func (p *Provider) keepPool(t *template, size int) *pool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.permanent[t.key] == nil {
		p.pinned = append(p.pinned, p.templates.find(t.key))
		p.permanent[t.key] = p.startPool(p.Tasks.Context(), allowance{size, p.memoryBudget()}, refillPause, p.starterOf(t))
	}
	return p.permanent[t.key]
}

// runPool keeps a pool of an acquired template in one of the provider's maps, until ctx ends.
func (p *Provider) runPool(ctx context.Context, among map[key]*pool, t *template, allowed allowance) {
	const snapshotCost = admission.StartCost
	p.pooledBytes.Add(snapshotCost)
	defer p.pooledBytes.Add(-snapshotCost)
	running := p.startPool(ctx, allowed, refillPause, p.starterOf(t))
	p.mu.Lock()
	among[t.key] = running
	p.mu.Unlock()

	<-ctx.Done()

	p.mu.Lock()
	delete(among, t.key)
	p.mu.Unlock()
	running.close()
}

func (p *Provider) startPool(ctx context.Context, allowed allowance, longPause time.Duration, start starter) *pool {
	started := &pool{
		ctx:         ctx,
		machines:    p.Machines,
		start:       start,
		size:        allowed.size,
		longPause:   longPause,
		workers:     p.Limits.CPUs,
		mayGrow:     func() bool { return p.pooledBytes.Load() < allowed.budget && p.Admission.AdmitPoolEntry() },
		pooledBytes: &p.pooledBytes,
		settled:     make(chan struct{}),
	}
	started.timer = time.AfterFunc(time.Hour, started.refill)
	started.refill()
	return started
}

// starterOf returns the function that makes the entries of a template's pool.
func (p *Provider) starterOf(t *template) starter {
	return func(ctx context.Context, spawned func(sandbox.Machine)) (*Machine, error) {
		if t.isSingleUse() {
			return p.startSingleUse(ctx, t, spawned)
		}
		machine, err := p.Machines.restore(ctx, sandbox.StartOptions{Spawned: spawned}, t.snapshot, Role{})
		if err != nil {
			return nil, err
		}
		if t.key.startsPrograms { // Its programs wait until it is a sandbox, with a network.
			return machine, nil
		}
		p.Machines.Run(machine)
		if t.key.warmUp == "" {
			return machine, nil
		}
		if err := machine.Agent.WarmUp(ctx, t.key.warmUp); err != nil {
			p.Machines.Discard(machine)
			return nil, err
		}
		return machine, nil
	}
}

// prestartKey is the part of some resources that a prestarted machine must know ahead.
// A sentry can take any size later, and starts with the usual number of CPUs.
func (p *Provider) prestartKey(of sandbox.Resources) sandbox.Resources {
	if of.Isolation == sandbox.MicroVM {
		return sandbox.Resources{Isolation: of.Isolation, CPUs: of.CPUs, MemoryMiB: of.MemoryMiB}
	}
	return sandbox.Resources{Isolation: of.Isolation, CPUs: p.Limits.DefaultResourcesIn(of.Isolation).CPUs}
}

// takePrestarted returns nil if no machine is ready.
func (p *Provider) takePrestarted(resources sandbox.Resources) sandbox.Machine {
	wanted := p.prestartKey(resources)
	defer p.countPrestart(wanted)
	p.mu.Lock()
	ready := p.prestarted[wanted]
	p.mu.Unlock()
	if machine := ready.takeReady(); machine != nil {
		return machine.Machine
	}
	return nil
}

// keepPrestarted keeps prestarted machines for some resources for good.
func (p *Provider) keepPrestarted(resources sandbox.Resources) {
	p.mu.Lock()
	defer p.mu.Unlock()
	wanted := p.prestartKey(resources)
	if p.prestarted[wanted] == nil {
		p.prestarted[wanted] = p.startPrestarted(p.Tasks.Context(), wanted, allowance{p.Size / 2, p.memoryBudget()})
	}
}

// runPrestarted keeps prestarted machines until ctx ends.
func (p *Provider) runPrestarted(ctx context.Context, wanted sandbox.Resources, allowed allowance) {
	running := p.startPrestarted(ctx, wanted, allowed)
	p.mu.Lock()
	p.prestarted[wanted] = running
	p.mu.Unlock()

	<-ctx.Done()

	p.mu.Lock()
	delete(p.prestarted, wanted)
	p.mu.Unlock()
	running.close()
}

func (p *Provider) startPrestarted(ctx context.Context, wanted sandbox.Resources, allowed allowance) *pool {
	if wanted.Isolation == sandbox.MicroVM {
		allowed.size = min(allowed.size, maxPrestartedMicroVMs)
	}
	return p.startPool(ctx, allowed, prestartPause, func(ctx context.Context, spawned func(sandbox.Machine)) (*Machine, error) {
		options := sandbox.StartOptions{ID: p.Machines.IDs.NewMachine(), Spawned: spawned}
		machine, err := p.Runtime.Prestart(ctx, options, wanted)
		if err != nil {
			return nil, err
		}
		return &Machine{Machine: machine}, nil
	})
}
