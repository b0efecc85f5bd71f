package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"uuid"

	"ramet/internal/guest"
	"ramet/internal/guest/client"
	"ramet/internal/guest/wire"
	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// Machine is a machine whose agent is connected. Only a prestarted one has no agent yet.
type Machine struct {
	sandbox.Machine
	Agent *client.Client
	// BootedOnFiles is set if it comes from a snapshot without memory, and so runs no program yet.
	BootedOnFiles bool
	// stopped is set while its programs wait for Continue.
	stopped bool
	// ownsLayers is set if no other machine was restored from its snapshot.
	ownsLayers bool
}

// ownMemory is what destroying the machine would free.
func (m *Machine) ownMemory() (bytes int64) {
	for key, held := range m.MemoryInUse() {
		if m.ownsLayers || key == m.ID() {
			bytes += held
		}
	}
	return bytes
}

// resize is for a machine that has run no command yet, and so can also change its limit of processes.
func (m *Machine) resize(ctx context.Context, from, to sandbox.Resources) error {
	if err := m.Resize(ctx, from, to); err != nil {
		return err
	}
	if to.MaxProcesses == from.MaxProcesses {
		return nil
	}
	return m.Agent.LimitProcesses(ctx, to.MaxProcesses)
}

// Role says which sandbox a restored machine is to be. Its zero value is a new sandbox of the snapshot's size.
type Role struct {
	SandboxID string
	// SameBoot is set if the saved state goes on only in this machine.
	SameBoot  bool
	Resources sandbox.Resources
	// Defaults are needed if the machine boots afresh.
	Defaults guest.Defaults
	// RepeatRandom leaves a new sandbox's programs with the random generators of the old, except those for secrets.
	RepeatRandom bool
}

func (r Role) identity(machineID string, from sandbox.Snapshot) guest.Identity {
	identity := guest.Identity{
		Hostname:     cmp.Or(r.SandboxID, machineID),
		Seed:         rand.Uint64(),
		Diverge:      r.SandboxID == "" && !r.RepeatRandom,
		RepeatRandom: r.RepeatRandom,
	}
	if !r.SameBoot || !from.HasMemory() {
		identity.BootID = newBootID()
	}
	return identity
}

func newBootID() string {
	return uuid.NewV4().String()
}

// MachinesConfig is what Machines is made from.
type MachinesConfig struct {
	Runtime  sandbox.Runtime
	IDs      sandbox.IDs
	Timeouts sandbox.Timeouts
	Log      *slog.Logger
}

// Machines starts, connects and destroys single machines.
type Machines struct {
	MachinesConfig
	destroying sync.WaitGroup
	// dying counts the machines that are killed, and not yet freed.
	dying atomic.Int64
}

// NewMachines starts nothing.
func NewMachines(config MachinesConfig) *Machines {
	return &Machines{MachinesConfig: config}
}

// restore returns a machine that knows its identity, and whose programs wait for Continue.
func (ms *Machines) restore(ctx context.Context, options sandbox.StartOptions, from sandbox.Snapshot, role Role) (*Machine, error) {
	options.ID = ms.IDs.NewMachine()
	options.IsCopy = !role.SameBoot
	restored, err := ms.Runtime.Restore(ctx, options, from)
	if err != nil {
		return nil, err
	}
	machine, err := ms.handshake(ctx, restored, func(agent *client.Client) error {
		saved := from.Resources()
		saved.GPUs = role.Resources.GPUs
		if role.Resources != (sandbox.Resources{}) && role.Resources != saved {
			if err := restored.Resize(ctx, saved, role.Resources); err != nil {
				return err
			}
		}
		if !from.HasMemory() {
			if err := agent.Prepare(ctx, sandbox.GuestSetup(saved, role.Defaults)); err != nil {
				return err
			}
		}
		return agent.Identify(ctx, role.identity(restored.ID(), from))
	})
	if err != nil {
		return nil, err
	}
	machine.stopped = true
	machine.BootedOnFiles = !from.HasMemory()
	return machine, nil
}

// bootCold returns a machine that comes from no snapshot, as one with GPUs must.
func (ms *Machines) bootCold(ctx context.Context, spec sandbox.TemplateSpec, resources sandbox.Resources) (*Machine, error) {
	ctx, cancel := context.WithTimeout(ctx, ms.Timeouts.Start())
	defer cancel()
	booted, err := ms.Runtime.Boot(ctx, ms.IDs.NewMachine(), spec.Image, resources)
	if err != nil {
		return nil, err
	}
	return ms.handshake(ctx, booted, func(agent *client.Client) error {
		setup := sandbox.GuestSetup(resources, spec.Defaults)
		setup.Preload = spec.Preload
		if err := agent.Prepare(ctx, setup); err != nil {
			return err
		}
		return agent.Identify(ctx, guest.Identity{Hostname: booted.ID(), BootID: newBootID(), Seed: rand.Uint64()})
	})
}

// handshake connects to a new machine and makes the first requests. If that fails, it destroys the machine.
func (ms *Machines) handshake(ctx context.Context, machine sandbox.Machine, first func(*client.Client) error) (*Machine, error) {
	agent, err := ms.connect(ctx, machine, wire.Options{})
	if err != nil {
		return nil, destroyUnstarted(machine, err)
	}
	if err := first(agent); err != nil {
		agent.Close(err)
		return nil, destroyUnstarted(machine, err)
	}
	return &Machine{Machine: machine, Agent: agent}, nil
}

// destroyUnstarted returns the error to report. One whose cause is not known gets the machine's log.
func destroyUnstarted(machine sandbox.Machine, cause error) error {
	death, err := machine.Destroy()
	isExplained := errdefs.Is(cause, errdefs.Invalid) || errdefs.Is(cause, errdefs.Conflict) || errdefs.Is(cause, errdefs.ImageUnavailable)
	if isExplained && err == nil {
		return cause
	}
	return errors.Join(fmt.Errorf("the agent did not start: %w %s", cause, death.Log), err)
}

// Reconnect connects to the agent of a machine that an earlier server has left.
func (ms *Machines) Reconnect(ctx context.Context, machine sandbox.Machine) (*client.Client, error) {
	return ms.connect(ctx, machine, wire.Options{Resync: true})
}

func (ms *Machines) connect(ctx context.Context, machine sandbox.Machine, options wire.Options) (*client.Client, error) {
	fromGuest, toGuest, err := machine.Channel()
	if err != nil {
		return nil, err
	}
	options.SilenceLimit = ms.Timeouts.Silence
	options.Excused = ms.Timeouts.Excused
	agent, err := client.Connect(ctx, fromGuest, toGuest, options)
	if err != nil {
		return nil, err
	}
	agent.ExplainImageWith(machine.ImageError)
	return agent, nil
}

// Run lets a new machine's programs run, unless they do already.
func (ms *Machines) Run(machine *Machine) {
	if machine.stopped {
		ms.Continue(machine.Machine)
		machine.stopped = false
	}
}

// Continue lets a stopped machine run. It kills one that does not, which would otherwise look alive and answer nothing.
func (ms *Machines) Continue(machine sandbox.Machine) {
	ctx, cancel := wire.WithSilenceTimeout(context.Background(), ms.Timeouts.Start(), ms.Timeouts.Excused)
	defer cancel()
	if machine.Continue(ctx) != nil {
		machine.Kill()
	}
}

var errDiscarded = errors.New("the machine was discarded")

// Discard destroys a machine that has not become a sandbox, without keeping the caller waiting.
func (ms *Machines) Discard(machine *Machine) {
	if machine.Agent != nil {
		machine.Agent.Close(errDiscarded)
	}
	ms.DestroyLater(machine.Machine, func() {})
}

// DestroyLater kills a machine now. It frees the machine in the background, and then calls onFreed.
func (ms *Machines) DestroyLater(machine sandbox.Machine, onFreed func()) {
	machine.Kill()
	ms.dying.Add(1)
	ms.destroying.Go(func() {
		ms.Destroy(machine)
		ms.dying.Add(-1)
		onFreed()
	})
}

// Destroy returns once the machine is freed.
func (ms *Machines) Destroy(machine sandbox.Machine) sandbox.Death {
	death, err := machine.Destroy()
	if err != nil {
		ms.Log.Error("a machine could not be removed, and is left for the next start", "id", machine.ID(), "error", err)
	}
	return death
}

// AreDying reports whether the memory of some killed machine is yet to be freed.
func (ms *Machines) AreDying() bool {
	return ms.dying.Load() > 0
}

// Close waits for the machines that are being destroyed.
func (ms *Machines) Close() {
	ms.destroying.Wait()
}
