package lifecycle

import (
	"context"
	"fmt"
	"sync"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/pool"
	"ramet/internal/sys/errdefs"
)

// Start is a machine that is to run a sandbox.
type Start struct {
	Record      *sandbox.Record
	Machine     *pool.Machine
	Reservation *admission.Reservation
	// Replaces is the instance that has run the sandbox so far, if any.
	Replaces *instance.Instance
}

// Activate makes machines into running sandboxes: all of them, or none. It needs the sandboxes' locks.
//
// write stores the records. If it fails, the machines are destroyed, and the reservations stay the
// caller's. No program runs, and no replaced instance is given up, before it has succeeded.
func (m *Manager) Activate(starts []Start, write func() error) ([]*instance.Instance, error) {
	if err := write(); err != nil {
		for _, start := range starts {
			m.Machines.Discard(start.Machine)
		}
		return nil, err
	}
	instances := make([]*instance.Instance, len(starts))
	var others sync.WaitGroup
	for i := 1; i < len(starts); i++ {
		others.Go(func() { instances[i] = m.run(starts[i]) })
	}
	instances[0] = m.run(starts[0])
	others.Wait()
	return instances, nil
}

// ActivateNew is Activate for new sandboxes, whose locks it takes by itself. Each has its machine's id.
func (m *Manager) ActivateNew(starts []Start, write func() error) ([]*instance.Instance, error) {
	for _, start := range starts {
		unlock, _ := m.Sandboxes.Lock(context.Background(), start.Record.Project, start.Machine.ID()) // Only its context could make it fail.
		defer unlock()
	}
	return m.Activate(starts, write)
}

// Insert makes this node the owner of new sandboxes, and stores all their records or none.
func (m *Manager) Insert(ctx context.Context, records ...*sandbox.Record) error {
	var rows []sandbox.Record
	for _, record := range records {
		record.Node = m.Cluster.Node()
		record.NodePrice = m.NodePrice
		rows = append(rows, *record)
	}
	// It is not cancelled, since a write that was given up on may have happened all the same.
	err := m.Records.InsertSandboxes(context.WithoutCancel(ctx), rows...)
	if err != nil && errdefs.From(err).Code == errdefs.Internal {
		return fmt.Errorf("record the sandbox: %w", err)
	}
	return err
}

// run connects a recorded sandbox to all that it needs, and lets its programs go. It cannot fail: a broken machine is found by its watcher.
func (m *Manager) run(start Start) *instance.Instance {
	record := *start.Record
	machine := start.Machine
	if start.Replaces != nil {
		m.Supersede(start.Replaces, record)
	}
	m.Gateway.Attach(record, machine.Machine)
	// This comes before the calls to the guest, so that no backup, drain or shutdown misses the sandbox. Requests wait for SetAgent.
	in := m.Sandboxes.Add(record, machine.Machine, start.Reservation)
	if len(record.Mounts) > 0 {
		m.Attachments.TryToMount(machine.Machine, record)
	}
	m.Attachments.TryToTrust(machine.Agent, record)
	m.Machines.Run(machine)

	machine.Agent.Touch() // Its time in a pool does not count as idle.
	in.SetAgent(machine.Agent)
	m.Tasks.Go(watcher{manager: m, in: in, agent: machine.Agent}.run)
	m.restartDocker(record, machine)
	return in
}

// Supersede ends an instance whose sandbox now has another machine and a new record. It leaves the reservation to the caller.
func (m *Manager) Supersede(in *instance.Instance, successor sandbox.Record) {
	in.TakeLastReading()
	m.Sandboxes.RemoveReplaced(in)
	m.Gateway.Detach(in.Machine().ID())
	m.Attachments.Unmount(in.Machine(), in.Record())
	m.Machines.DestroyLater(in.Machine(), func() {})
	m.Checkpoints.RequestCollection()
	if outdated := in.Record().Snapshot; outdated != successor.Snapshot {
		m.Checkpoints.DeleteLater(outdated)
	}
}

// retire takes the machine away from a sandbox that is now paused or ended, or has yet to fall back. It needs the sandbox's lock.
func (m *Manager) retire(in *instance.Instance, record sandbox.Record) {
	before := in.Record()
	reservation := in.Reservation().Transfer()
	in.TakeLastReading()
	if record.State == sandbox.Paused {
		m.Machines.Destroy(in.Machine()) // A pause is there to free the memory, so it waits for that.
	}
	reservation.ReleaseQuota() // This does not wait for the host's room, so that a create can follow a delete at once.
	m.Sandboxes.Remove(in, record)
	m.History.Forget(record.ID)
	m.Gateway.Detach(in.Machine().ID())
	m.Attachments.Unmount(in.Machine(), before)
	if record.State == sandbox.Paused {
		reservation.Release()
	} else {
		m.Machines.DestroyLater(in.Machine(), reservation.Release)
	}
	if before.Snapshot != record.Snapshot {
		m.Checkpoints.DeleteLater(before.Snapshot)
	}
	if before.Lineage != nil || before.HasHistory() || in.PinnedForkPoint() != "" {
		m.Checkpoints.RequestCollection()
	}
}
