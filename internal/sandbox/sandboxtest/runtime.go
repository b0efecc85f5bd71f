package sandboxtest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"ramet/internal/sandbox"
)

// Backend implements sandbox.Backend in memory. It stands for a host, and so outlives a server.
type Backend struct {
	faults *Faults
	// bucket, if set, has the snapshots that the nodes of a fleet share.
	bucket *Bucket

	mu       sync.Mutex
	machines map[string]*Machine
	handles  map[*snapshotHandle]bool
	stored   map[string]savedMachine
}

// NewBackend returns a back end with no machines and no snapshots.
func NewBackend(faults *Faults) *Backend {
	return &Backend{
		faults:   faults,
		machines: make(map[string]*Machine),
		handles:  make(map[*snapshotHandle]bool),
		stored:   make(map[string]savedMachine),
	}
}

// enter begins a call that gives up when its context ends.
func (b *Backend) enter(ctx context.Context, call string) error {
	if err := b.faults.enter(call); err != nil {
		return err
	}
	return ctx.Err()
}

// Offer implements sandbox.Runtime.
func (b *Backend) Offer(ctx context.Context, _ string) error {
	return b.enter(ctx, "Runtime.Offer")
}

// Boot implements sandbox.Runtime. Every image is the same.
func (b *Backend) Boot(ctx context.Context, id, _ string, resources sandbox.Resources) (sandbox.Machine, error) {
	if err := b.enter(ctx, "Runtime.Boot"); err != nil {
		return nil, err
	}
	return b.spawn(sandbox.StartOptions{ID: id}, resources), nil
}

// Prestart implements sandbox.Runtime.
func (b *Backend) Prestart(ctx context.Context, options sandbox.StartOptions, resources sandbox.Resources) (sandbox.Machine, error) {
	if err := b.enter(ctx, "Runtime.Prestart"); err != nil {
		return nil, err
	}
	return b.spawn(options, resources), nil
}

// Restore implements sandbox.Runtime.
func (b *Backend) Restore(ctx context.Context, options sandbox.StartOptions, from sandbox.Snapshot) (sandbox.Machine, error) {
	if err := b.enter(ctx, "Runtime.Restore"); err != nil {
		return nil, err
	}
	saved := contentOf(from)
	resources := saved.Resources
	resources.GPUs = options.Wanted.GPUs
	m := b.prestartedOrNew(options, resources)

	m.mu.Lock()
	defer m.mu.Unlock()
	m.resources = resources
	m.state = saved.State.clone()
	m.stopped = saved.HasMemory
	return m, nil
}

func (b *Backend) prestartedOrNew(options sandbox.StartOptions, resources sandbox.Resources) *Machine {
	if options.Prestarted == nil || resources.GPUs > 0 {
		return b.spawn(options, resources)
	}
	m, found := options.Prestarted(resources).(*Machine)
	if !found {
		return b.spawn(options, resources)
	}
	return m
}

func (b *Backend) spawn(options sandbox.StartOptions, resources sandbox.Resources) *Machine {
	m := newMachine(options.ID, b)
	m.resources = resources
	b.add(m)
	if options.Spawned != nil {
		options.Spawned(m)
	}
	return m
}

func (b *Backend) add(m *Machine) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.machines[m.id] != nil {
		panic(fmt.Sprintf("two machines have the id %s", m.id))
	}
	b.machines[m.id] = m
}

func (b *Backend) forget(m *Machine) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.machines, m.id)
}

// Recover implements sandbox.Runtime.
func (b *Backend) Recover() ([]sandbox.Machine, error) {
	if err := b.faults.enter("Runtime.Recover"); err != nil {
		return nil, err
	}
	var found []sandbox.Machine
	for _, m := range b.Machines() {
		found = append(found, m)
	}
	return found, nil
}

// Machines returns those that have not been destroyed, whether they live or not.
func (b *Backend) Machines() []*Machine {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Values(b.machines))
}

// Machine returns nil for one that has been destroyed.
func (b *Backend) Machine(id string) *Machine {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.machines[id]
}

// PowerOff ends all machines without a trace. The stored snapshots stay.
func (b *Backend) PowerOff() {
	for _, m := range b.Machines() {
		m.Die(sandbox.Death{})
		b.forget(m)
	}
}
