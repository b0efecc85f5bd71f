// Package pool supplies machines. It boots each template once and keeps its snapshot, restores machines
// from those ahead of time, and restores any other snapshot on demand. It knows nothing of records.
//
// Provider is the way in. Machines handles one machine at a time, and Specs finds what a template is made from.
package pool

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"ramet/internal/project/fairshare"
	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sandbox/tasks"
	"ramet/internal/sys/errdefs"
)

// Config is what a Provider is made from.
type Config struct {
	Machines  *Machines
	Specs     *Specs
	Admission *admission.Controller
	Runtime   sandbox.Runtime
	Gateway   sandbox.Gateway
	Host      sandbox.Host
	Disk      *fairshare.Disk
	Limits    sandbox.Limits
	Timeouts  sandbox.Timeouts
	// Size is how many sandboxes of the default size are kept ready. Half as many machines are prestarted,
	// and each other built-in template gets a quarter as many sandboxes once it has been used.
	Size int
	// MemoryMiB bounds the entries of all pools together.
	MemoryMiB int
	Tasks     *tasks.Group
	Log       *slog.Logger
}

// Provider owns the templates' snapshots and all pools.
type Provider struct {
	Config
	templates *templates
	// startSlots keeps a burst of misses from slowing each other down.
	startSlots tasks.Slots
	// pooledBytes is what the entries of all pools take.
	pooledBytes atomic.Int64
	// prepared is closed once creates can be served. Until then, progress has a string that says why not.
	prepared chan struct{}
	progress atomic.Value

	requested          requestedPools
	popularKeys        popularity[key]
	popularSingleUse   popularity[key]
	popularPrestarters popularity[sandbox.Resources]

	mu sync.Mutex
	// permanent has a pool for each built-in template that has been used in the default size, and pinned has their templates.
	permanent map[key]*pool
	pinned    []*template
	// custom has the pools that templates have asked for, and popular those that much use has earned.
	custom, popular map[key]*pool
	// prestarted has pools of empty machines, by what those must know ahead.
	prestarted map[sandbox.Resources]*pool
}

// New returns a provider that can restore at once. Acquire needs Prepare first.
func New(config Config) *Provider {
	p := &Provider{
		Config:     config,
		startSlots: tasks.NewSlots(config.Limits.CPUs + 1),
		prepared:   make(chan struct{}),
		requested:  requestedPools{byKey: make(map[key]requestedPool), booting: tasks.NewSlots(1)},
		permanent:  make(map[key]*pool),
		custom:     make(map[key]*pool),
		popular:    make(map[key]*pool),
		prestarted: make(map[sandbox.Resources]*pool),
	}
	p.templates = newTemplates(config)
	p.popularSingleUse.atOnce = true
	p.SetProgress("starting")
	return p
}

// Acquire returns a machine for a new sandbox: from a pool if one is ready, and otherwise restored from the template's snapshot.
func (p *Provider) Acquire(ctx context.Context, project string, spec sandbox.TemplateSpec, resources sandbox.Resources) (*Machine, error) {
	if resources.GPUs > 0 {
		return p.Machines.bootCold(ctx, spec, resources)
	}
	limit := p.Timeouts.Start() + spec.StartTimeout()
	tooBusy := errdefs.New(errdefs.Unavailable, "the host was too busy to start a sandbox in %v", limit)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, tooBusy)
	defer cancel()

	wanted := keyOf(project, spec, p.bootSize(project, spec, resources))
	machine, err := p.acquireIn(ctx, wanted, resources)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil {
		p.Log.Warn("a sandbox did not start in time", "error", err)
		return nil, context.Cause(ctx)
	}
	if err != nil {
		return nil, err
	}
	p.countCreate(wanted)
	p.countSingleUse(wanted)
	return machine, nil
}

// BootOnce returns a machine of an image that no other sandbox will have, so that a snapshot of it would be wasted.
func (p *Provider) BootOnce(ctx context.Context, spec sandbox.TemplateSpec, resources sandbox.Resources) (*Machine, error) {
	if err := p.templates.slots.Take(ctx); err != nil {
		return nil, err
	}
	defer p.templates.slots.Free()
	return p.Machines.bootCold(ctx, spec, resources)
}

// bootSize returns the size in which a template is booted for a sandbox. One snapshot and one pool serve
// all sizes if the machine can be resized, and runs no program yet that could have noted its size.
func (p *Provider) bootSize(project string, spec sandbox.TemplateSpec, wanted sandbox.Resources) sandbox.Resources {
	runsPrograms := spec.StartsPrograms() || spec.Preload != "" || spec.WarmUp != ""
	if runsPrograms || wanted.Isolation != sandbox.GVisor {
		return wanted
	}
	spec.Resources.Isolation = wanted.Isolation
	usual, err := p.Specs.ResourcesOf(project, spec)
	if err != nil {
		return wanted // The template's own size is more than this host allows.
	}
	return usual
}

// acquireIn returns a machine of a template, in some size.
func (p *Provider) acquireIn(ctx context.Context, wanted key, size sandbox.Resources) (*Machine, error) {
	machine, err := p.acquire(ctx, wanted)
	if err != nil || size == wanted.resources {
		return machine, err
	}
	if err := machine.resize(ctx, wanted.resources, size); err != nil {
		p.Machines.Discard(machine)
		return nil, err
	}
	return machine, nil
}

func (p *Provider) acquire(ctx context.Context, wanted key) (*Machine, error) {
	ready := p.poolOf(wanted)
	if machine := ready.takeReady(); machine != nil {
		return machine, nil
	}
	// This comes before a slot is taken, since the template may have to be booted.
	t, err := p.templates.acquire(ctx, wanted)
	if err != nil {
		return nil, err
	}
	defer p.templates.release(t)
	if t.isSingleUse() {
		return p.acquireSingleUse(ctx, t, ready)
	}
	if err := p.startSlots.Take(ctx); err != nil {
		return nil, err
	}
	defer p.startSlots.Free()
	if machine := ready.takeSoonest(ctx); machine != nil {
		return machine, nil
	}
	if ready == nil && wanted.resources == p.Limits.DefaultResourcesIn(wanted.resources.Isolation) {
		p.keepPrestarted(wanted.resources)
		if wanted.isShared() {
			p.keepPool(t, p.Size/4)
		}
	}
	return p.restore(ctx, t.snapshot, Role{})
}

// Restore returns a machine that is restored from a snapshot.
func (p *Provider) Restore(ctx context.Context, from sandbox.Snapshot, role Role) (*Machine, error) {
	if err := p.startSlots.Take(ctx); err != nil {
		return nil, err
	}
	defer p.startSlots.Free()
	return p.restore(ctx, from, role)
}

// RestoreCopies restores machines for new sandboxes from one snapshot: all of them, or none.
func (p *Provider) RestoreCopies(ctx context.Context, from sandbox.Snapshot, count int, role Role) ([]*Machine, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	machines := make([]*Machine, count)
	var starting sync.WaitGroup
	for i := range count {
		// The slots are taken one at a time, so that creates get their turn in between.
		if ctx.Err() != nil || p.startSlots.Take(ctx) != nil {
			break
		}
		starting.Go(func() {
			defer p.startSlots.Free()
			machine, err := p.restore(ctx, from, role)
			if err != nil {
				fail(err)
				return
			}
			machines[i] = machine
			if p.Host.MemoryLeft() < 0 { // The monitor could only take memory from others.
				fail(errdefs.New(errdefs.Unavailable, "the host ran short of memory before %d were started", count))
			}
		})
	}
	starting.Wait()
	if ctx.Err() == nil {
		return machines, nil
	}
	for _, machine := range machines {
		if machine != nil {
			p.Machines.Discard(machine)
		}
	}
	return nil, context.Cause(ctx)
}

// restore is for a machine that somebody waits for. It needs a start slot.
func (p *Provider) restore(ctx context.Context, from sandbox.Snapshot, role Role) (*Machine, error) {
	ctx, cancel := context.WithTimeout(ctx, p.Timeouts.Start())
	defer cancel()
	options := sandbox.StartOptions{Prestarted: p.takePrestarted, Wanted: role.Resources}
	return p.Machines.restore(ctx, options, from, role)
}

// Try takes a template's snapshot, which shows that the template boots and becomes ready.
func (p *Provider) Try(ctx context.Context, project string, spec sandbox.TemplateSpec) error {
	ctx, done, err := p.Tasks.BeginRequest(ctx)
	if err != nil {
		return err
	}
	defer done()
	resources, err := p.Specs.ResourcesOf(project, spec)
	if err != nil {
		return err
	}
	if err := p.AwaitReady(ctx, p.Limits.QueueTimeout); err != nil {
		return err
	}
	t, err := p.admitAndBoot(ctx, project, keyOf(project, spec, resources))
	if err != nil {
		return err
	}
	p.templates.release(t)
	return nil
}

// admitAndBoot acquires a template on behalf of no create, and so has to wait for room by itself.
func (p *Provider) admitAndBoot(ctx context.Context, project string, wanted key) (*template, error) {
	if err := p.Runtime.Offer(ctx, wanted.resources.Isolation); err != nil {
		return nil, err
	}
	reservation, err := p.Admission.Reserve(ctx, project, wanted.resources, p.Limits.QueueTimeout)
	if err != nil {
		return nil, err
	}
	defer reservation.Release()
	return p.templates.acquire(ctx, wanted)
}

// ForgetIdleTemplates drops the snapshots of an image, or with none of all images, that are kept only in case.
func (p *Provider) ForgetIdleTemplates(image string) {
	p.templates.forget(image)
}

// ReleaseImage is ForgetIdleTemplates, but it first ends the pools that creates from the image have earned. No template may have the image any more.
func (p *Provider) ReleaseImage(image string) {
	p.popularSingleUse.end(func(k key) bool { return k.image == image })
	p.templates.forget(image)
}

// DiskInUse returns the files that a project's start commands have written. No record names them.
func (p *Provider) DiskInUse(project string) sandbox.Usage {
	return p.templates.started.diskInUse(project)
}

// PooledBytes is the memory that the entries of all pools take.
func (p *Provider) PooledBytes() int64 {
	return p.pooledBytes.Load()
}

// Drain destroys the machines that are ready, to free their memory. The pools refill when there is some again.
func (p *Provider) Drain() {
	for _, each := range p.allPools() {
		each.drain()
	}
}

// Close empties the pools. The tasks must have ended.
func (p *Provider) Close() {
	for _, each := range p.allPools() {
		each.close()
	}
	for _, t := range p.pinned {
		p.templates.release(t)
	}
	p.templates.forget("")
}
