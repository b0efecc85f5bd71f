package pool

import (
	"context"
	"maps"
	"slices"
	"sync"

	"ramet/internal/guest"
	"ramet/internal/guest/client"
	"ramet/internal/sandbox"
)

// bootedTemplate is a snapshot that nothing has been restored from yet.
type bootedTemplate struct {
	snapshot sandbox.Snapshot
	// hasPrograms is set if the start command has left any running.
	hasPrograms bool
}

// boot boots a template, prepares it, and saves it. It begins with the files of loaded, unless that is nil.
// spawned is as in sandbox.StartOptions, and may be nil.
func (ts *templates) boot(ctx context.Context, of key, loaded sandbox.Snapshot, spawned func(sandbox.Machine)) (bootedTemplate, error) {
	ctx, cancel := context.WithTimeout(ctx, ts.machines.Timeouts.Start()+of.startTimeout)
	defer cancel()
	var machine *Machine
	var err error
	if loaded == nil {
		machine, err = ts.bootImage(ctx, of, spawned)
	} else {
		machine, err = ts.bootFiles(ctx, of, loaded, spawned)
	}
	if err != nil {
		return bootedTemplate{}, err
	}
	defer ts.machines.Discard(machine)
	if spawned != nil {
		defer machine.SetIdle(false) //nolint:errcheck // This only lets it die without delay.
	}
	if of.startsPrograms {
		return ts.startUpAndSave(ctx, of, machine)
	}
	saved, err := saveTemplate(ctx, of, machine)
	return bootedTemplate{snapshot: saved}, err
}

func (ts *templates) bootImage(ctx context.Context, of key, spawned func(sandbox.Machine)) (*Machine, error) {
	ms := ts.machines
	booting, err := ms.Runtime.Boot(ctx, ms.IDs.NewMachine(), of.image, of.resources)
	if err != nil {
		return nil, err
	}
	if spawned != nil {
		spawned(booting)
	}
	return ms.handshake(ctx, booting, func(agent *client.Client) error {
		setup := sandbox.GuestSetup(of.resources, decode[guest.Defaults](of.defaults))
		setup.Preload = of.preload
		return agent.Prepare(ctx, setup)
	})
}

func (ts *templates) bootFiles(ctx context.Context, of key, files sandbox.Snapshot, spawned func(sandbox.Machine)) (*Machine, error) {
	role := Role{Defaults: decode[guest.Defaults](of.defaults)}
	machine, err := ts.machines.restore(ctx, sandbox.StartOptions{Spawned: spawned}, files, role)
	if err != nil {
		return nil, err
	}
	ts.machines.Run(machine)
	return machine, nil
}

func (ts *templates) limitDisk(ctx context.Context, of key, machine *Machine) {
	_ = machine.LimitDisk(ctx, ts.disk.Use(of.project).Floor()) // A microVM cannot.
}

// startUpAndSave gives the machine a network and a limit on the disk for as long as its start-up runs.
func (ts *templates) startUpAndSave(ctx context.Context, of key, machine *Machine) (bootedTemplate, error) {
	ts.limitDisk(ctx, of, machine)
	standIn := sandbox.Record{ID: machine.ID(), MachineID: machine.ID(), Project: of.project, Network: decode[sandbox.Egress](of.egress).Network()}
	ts.gateway.Attach(standIn, machine.Machine)
	defer ts.gateway.Detach(machine.ID())
	if certificates := ts.gateway.Certificates(sandbox.Network{}); certificates != "" {
		if err := machine.Agent.Trust(ctx, certificates); err != nil {
			return bootedTemplate{}, err
		}
	}
	if err := RunStartup(ctx, machine.Agent, decode[guest.Defaults](of.defaults), of.startup); err != nil {
		return bootedTemplate{}, err
	}
	hasPrograms, err := machine.Agent.HasPrograms(ctx)
	if err != nil {
		return bootedTemplate{}, err
	}
	saved, err := quiesceAndSave(ctx, of, machine)
	if err != nil {
		return bootedTemplate{}, err
	}
	ts.started.add(of.project, saved)
	return bootedTemplate{snapshot: saved, hasPrograms: hasPrograms}, nil
}

func quiesceAndSave(ctx context.Context, of key, machine *Machine) (sandbox.Snapshot, error) {
	unquiesce, err := machine.Agent.Quiesce()
	if err != nil {
		return nil, err
	}
	defer unquiesce()
	return saveTemplate(ctx, of, machine)
}

func saveTemplate(ctx context.Context, of key, machine *Machine) (sandbox.Snapshot, error) {
	saved, err := machine.Snapshot(ctx, sandbox.SaveOptions{Resources: of.resources, Stay: true})
	return saved, sandbox.ExplainFullDisk(err)
}

// startedTemplates are the snapshots that hold what start commands have written.
type startedTemplates struct {
	mu        sync.Mutex
	byProject map[string][]sandbox.Snapshot
}

// add leaves the snapshot to its owner. It is forgotten once the owner has closed it.
func (s *startedTemplates) add(project string, saved sandbox.Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byProject == nil {
		s.byProject = make(map[string][]sandbox.Snapshot)
	}
	s.byProject[project] = append(s.byProject[project], saved)
}

func (s *startedTemplates) diskInUse(project string) sandbox.Usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make(sandbox.Usage)
	if s.byProject[project] == nil {
		return all
	}
	s.byProject[project] = slices.DeleteFunc(s.byProject[project], func(saved sandbox.Snapshot) bool {
		files := saved.DiskInUse()
		maps.Copy(all, files)
		return len(files) == 0
	})
	return all
}
