package lifecycle

import (
	"context"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/admission"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sandbox/pool"
	"ramet/internal/sys/errdefs"
)

// restart says how a sandbox that exists gets a new machine.
type restart struct {
	from  sandbox.Snapshot
	event sandbox.Event
	cause sandbox.Reason
	// sameBoot is as in pool.Role.
	sameBoot bool
	// write stores the record, which it may change further.
	write func(*sandbox.Record) error
}

// Replace runs a sandbox on from a snapshot, in place of its own state. The old state is given up
// only once the new machine works, and write has stored the record that names that machine.
func (m *Manager) Replace(ctx context.Context, project, id string, from sandbox.Snapshot, cause sandbox.Reason, write func(*sandbox.Record) error) (sandbox.Record, error) {
	how := restart{from: from, event: sandbox.EventReplace, cause: cause, write: write}
	return m.Sandboxes.Change(ctx, project, id, instance.Change{
		Running: func(ctx context.Context, in *instance.Instance) (sandbox.Record, error) {
			return m.replaceRunning(ctx, in, how)
		},
		Paused: func(ctx context.Context, paused sandbox.Record) (sandbox.Record, error) {
			return m.replacePaused(ctx, paused, how)
		},
	})
}

func (m *Manager) replaceRunning(ctx context.Context, in *instance.Instance, how restart) (sandbox.Record, error) {
	record := in.Record()
	if err := record.RefuseBuildStep(); err != nil {
		return sandbox.Record{}, err
	}
	if record.GPUs > 0 {
		return sandbox.Record{}, errdefs.New(errdefs.Conflict, "the sandbox has its GPUs in use; pause it with files_only first")
	}
	unmark := in.MarkLeaving()
	defer unmark()
	err := m.History.PreserveRunning(in, func() error {
		return m.restart(ctx, Start{Record: &record, Reservation: in.Reservation(), Replaces: in}, how)
	})
	return record, err
}

func (m *Manager) replacePaused(ctx context.Context, paused sandbox.Record, how restart) (sandbox.Record, error) {
	if err := m.History.PreservePaused(paused); err != nil {
		return sandbox.Record{}, err
	}
	record, err := m.restartPaused(ctx, paused, admission.Wait, how)
	if err != nil {
		return sandbox.Record{}, err
	}
	if record.Snapshot != paused.Snapshot {
		m.Checkpoints.Delete(paused.Snapshot)
	}
	return record, nil
}

func (m *Manager) restartPaused(ctx context.Context, record sandbox.Record, whenFull admission.WhenFull, how restart) (sandbox.Record, error) {
	releaseAffinity, err := m.Cluster.TryHoldAffinity(ctx, record)
	if err != nil {
		return sandbox.Record{}, err
	}
	defer releaseAffinity()
	reservation, err := m.Cluster.ReserveToResume(ctx, record, whenFull)
	if err != nil {
		return sandbox.Record{}, err
	}
	defer reservation.Release()
	if err := m.restart(ctx, Start{Record: &record, Reservation: reservation}, how); err != nil {
		return sandbox.Record{}, err
	}
	return record, nil
}

// restart restores the machine that a start lacks, and activates it.
func (m *Manager) restart(ctx context.Context, start Start, how restart) error {
	record := start.Record
	if err := checkRunsAs(how.from, record.Resources); err != nil {
		return err
	}
	role := pool.Role{SandboxID: record.ID, Resources: record.Resources, Defaults: record.Defaults, SameBoot: how.sameBoot}
	machine, err := m.Pools.Restore(ctx, how.from, role)
	if err != nil {
		return err
	}
	start.Machine = machine
	_, err = m.Activate([]Start{start}, func() error {
		if err := record.RunOn(machine.ID(), how.event, how.cause); err != nil {
			return err
		}
		return how.write(record)
	})
	return err
}

func checkRunsAs(saved sandbox.Snapshot, wanted sandbox.Resources) error {
	was := saved.Resources()
	if was.MaxProcesses != wanted.MaxProcesses {
		return errdefs.New(errdefs.Conflict, "the snapshot is of a sandbox with another limit of processes")
	}
	if saved.HasMemory() {
		return was.CheckMemoryRunsAs(wanted)
	}
	return was.CheckFilesRunAs(wanted)
}

// WriteRunning stores the record of a sandbox that has a new machine. If the sandbox has a save, this waits for the disk.
// A power cut could otherwise bring its pause back, and its next use would go on from there as if nothing were lost.
func (m *Manager) WriteRunning(record *sandbox.Record) error {
	if record.Snapshot == "" {
		return m.Sandboxes.Update(record)
	}
	return m.Sandboxes.Commit(record)
}
