package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	mathrand "math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"ramet/internal/fleet/region"
	"ramet/internal/guest"
	"ramet/internal/guest/client"
	"ramet/internal/guest/wire"
	"ramet/internal/project/fairshare"
	"ramet/internal/sys/errdefs"
)

// vessel is a machine with its agent connected. A spare has none yet.
type vessel struct {
	Machine
	agent *client.Client
	held  bool
	// ownsLayers is set if no other machine was restored from its snapshot.
	ownsLayers bool
}

// machines starts and destroys vessels.
type machines struct {
	backend      Runtime
	gateway      Gateway
	region       region.Name
	silenceLimit time.Duration
	// excused reports whether the machines may be frozen.
	excused    func() bool
	log        *slog.Logger
	destroying sync.WaitGroup
	// pending counts the machines that are killed, and not yet freed.
	pending atomic.Int64
	// spares has a *pool for each spareShape that is in use, which countSpare learns.
	spares     sync.Map
	countSpare func(Resources)
	disk       *fairshare.Disk
	started    startedTemplates
}

// startTimeout bounds a boot or a restore that somebody waits for. A long silence limit tells of a slow host.
func (ms *machines) startTimeout() time.Duration { return 2 * max(time.Minute, ms.silenceLimit) }

// spareShape is what a spare must know ahead.
func spareShape(of Resources) Resources {
	if of.Isolation == MicroVM {
		return Resources{Isolation: MicroVM, CPUs: of.CPUs, MemoryMiB: of.MemoryMiB}
	}
	return Resources{Isolation: of.Isolation, CPUs: of.CPUs}
}

func (ms *machines) takeSpare(shape Resources) Machine {
	shape = spareShape(shape)
	defer ms.countSpare(shape)
	if spares, found := ms.spares.Load(shape); found {
		if v := spares.(*pool).takeReady(); v != nil {
			return v.Machine
		}
	}
	return nil
}

func (ms *machines) connect(ctx context.Context, machine Machine, resync bool) (*vessel, error) {
	from, to, err := machine.Channel()
	if err != nil {
		return nil, err
	}
	agent, err := client.Connect(ctx, from, to, wire.Options{Resync: resync, SilenceLimit: ms.silenceLimit, Excused: ms.excused})
	if err != nil {
		return nil, err
	}
	return &vessel{Machine: machine, agent: agent}, nil
}

// greet connects to a new machine and makes its first request, or destroys it.
func (ms *machines) greet(ctx context.Context, machine Machine, first func(*client.Client) error) (*vessel, error) {
	v, err := ms.connect(ctx, machine, false)
	if err == nil {
		if err = first(v.agent); err == nil {
			return v, nil
		}
		v.agent.Close(err)
	}
	death, destroyErr := machine.Destroy()
	if (errdefs.Is(err, errdefs.Invalid) || errdefs.Is(err, errdefs.Conflict)) && destroyErr == nil {
		return nil, err
	}
	return nil, errors.Join(fmt.Errorf("the agent did not start: %w %s", err, death.Log), destroyErr)
}

// bootedTemplate is a snapshot that nothing has been restored from yet.
type bootedTemplate struct {
	snapshot Snapshot
	// hasPrograms is set if its start command has left any running.
	hasPrograms bool
}

// bootTemplate boots an image, prepares it, and saves it. Spawned is as in a Start.
func (ms *machines) bootTemplate(ctx context.Context, of kind, spawned func(Machine)) (*bootedTemplate, error) {
	ctx, cancel := context.WithTimeout(ctx, ms.startTimeout()+of.startup.timeout())
	defer cancel()
	machine, err := ms.backend.Boot(ctx, ms.newID(), of.image, of.shape)
	if err != nil {
		return nil, err
	}
	if spawned != nil {
		spawned(machine)
	}
	v, err := ms.greet(ctx, machine, func(agent *client.Client) error {
		var defaults guest.Defaults
		_ = json.Unmarshal([]byte(of.defaults), &defaults) // Blueprint.kind wrote it.
		setup := setupFor(of.shape, defaults)
		setup.Preload = of.preload
		return agent.Prepare(ctx, setup)
	})
	if err != nil {
		return nil, err
	}
	defer ms.discard(v)
	if spawned != nil {
		defer v.SetIdle(false) //nolint:errcheck // This only lets it die without delay.
	}
	booted := new(bootedTemplate)
	if of.startup != (Startup{}) {
		_ = machine.LimitDisk(ctx, ms.disk.Use(of.project).Floor()) // A microVM cannot.
		ms.gateway.Attach(Record{ID: machine.ID(), MachineID: machine.ID(), Project: of.project, Network: of.egress.network()}, machine, false)
		defer ms.gateway.Detach(machine.ID())
		if certificates := ms.gateway.Certificates(Network{}); certificates != "" {
			err = v.agent.Trust(ctx, certificates)
		}
		if err != nil {
			return nil, err
		} else if err := of.startup.run(ctx, v.agent); err != nil {
			return nil, err
		}
		booted.hasPrograms, err = v.agent.HasPrograms(ctx)
		if err != nil {
			return nil, err
		}
		speak, err := v.agent.Hush()
		if err != nil {
			return nil, err
		}
		defer speak()
	}
	booted.snapshot, err = v.Snapshot(ctx, SaveOptions{Resources: of.shape, Stay: true})
	if err != nil {
		return nil, explainFullDisk(err)
	}
	if of.startup != (Startup{}) {
		ms.started.add(of.project, booted.snapshot)
	}
	return booted, nil
}

// role says which sandbox a restored machine is to be. Its zero value is a new one.
type role struct {
	sandboxID string
	sameBoot  bool
	// shape is by default the snapshot's.
	shape Resources
	// defaults are needed if it boots afresh.
	defaults guest.Defaults
	// repeatRandom leaves a new sandbox's programs with the generators of the old, but for those of secrets.
	repeatRandom bool
}

// restore returns a machine that somebody waits for.
func (ms *machines) restore(ctx context.Context, from Snapshot, as role) (*vessel, error) {
	ctx, cancel := context.WithTimeout(ctx, ms.startTimeout())
	defer cancel()
	return ms.start(ctx, StartOptions{ID: ms.newID(), Prestarted: ms.takeSpare, Wanted: as.shape}, from, as)
}

// start returns a machine that has shaken hands: it has a new epoch and its identity.
func (ms *machines) start(ctx context.Context, start StartOptions, from Snapshot, as role) (*vessel, error) {
	start.IsCopy = !as.sameBoot
	machine, err := ms.backend.Restore(ctx, start, from)
	if err != nil {
		return nil, err
	}
	v, err := ms.greet(ctx, machine, func(agent *client.Client) error {
		identity := guest.Identity{Hostname: cmp.Or(as.sandboxID, machine.ID()), Seed: mathrand.Uint64(), Diverge: as.sandboxID == "" && !as.repeatRandom}
		identity.RepeatRandom = as.repeatRandom
		if !as.sameBoot || !from.HasMemory() {
			identity.BootID = newBootID()
		}
		saved := from.Resources()
		if saved.GPUs = as.shape.GPUs; as.shape != (Resources{}) && as.shape != saved {
			if err := machine.Resize(ctx, saved, as.shape); err != nil {
				return err
			}
		}
		if !from.HasMemory() {
			if err := agent.Prepare(ctx, setupFor(saved, as.defaults)); err != nil {
				return err
			}
		}
		return agent.Identify(ctx, identity)
	})
	if err == nil {
		v.held = true
	}
	return v, err
}

// release lets the machine's programs run, which waits until it is a recorded sandbox.
func (ms *machines) release(v *vessel) {
	ctx, cancel := wire.Patience(context.Background(), ms.startTimeout(), ms.excused)
	defer cancel()
	if v.held && v.Continue(ctx) != nil {
		v.Kill() // It would otherwise look alive, and answer nothing.
	}
	v.held = false
}

func setupFor(shape Resources, defaults guest.Defaults) guest.Setup {
	defaults.User = cmp.Or(defaults.User, DefaultUser)
	if shape.GPUs > 0 {
		defaults = withDriver(defaults)
	}
	return guest.Setup{MaxProcesses: shape.MaxProcesses, Defaults: defaults, HookAllPrograms: shape.Isolation == MicroVM}
}

func newBootID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // It never fails.
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

var errDiscarded = errors.New("the machine was discarded")

func (ms *machines) discard(v *vessel) {
	if v.agent != nil {
		v.agent.Close(errDiscarded)
	}
	ms.destroyLater(v.Machine, nil)
}

// destroyLater kills a machine now, and frees it without keeping the caller waiting.
func (ms *machines) destroyLater(machine Machine, then func()) {
	machine.Kill()
	ms.pending.Add(1)
	ms.destroying.Go(func() {
		ms.destroy(machine)
		ms.pending.Add(-1)
		if then != nil {
			then()
		}
	})
}

func (ms *machines) destroy(machine Machine) Death {
	death, err := machine.Destroy()
	if err != nil {
		ms.log.Error("a machine could not be removed, and is left for the next start", "id", machine.ID(), "error", err)
	}
	return death
}
