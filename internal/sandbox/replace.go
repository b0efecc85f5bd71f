package sandbox

import (
	"context"

	"ramet/internal/sys/errdefs"
)

// errReplaced ends the requests that were in progress on a sandbox's old machine.
var errReplaced = errdefs.New(errdefs.Conflict, "the sandbox's state was replaced while this ran")

// replace runs a sandbox on from a snapshot. Its old state is given up only once
// the new machine works, and write has stored the record that names that.
func (m *Manager) replace(ctx context.Context, project, id string, from Snapshot, write func(*Record) error) (record Record, err error) {
	ctx, done, err := m.beginRequest(ctx)
	if err != nil {
		return Record{}, err
	}
	defer done()
	err = m.change(ctx, project, id, func(in *instance) error {
		in.pausing.Store(true)
		defer in.pausing.Store(false)
		if record = in.record; record.GPUs > 0 {
			return errdefs.New(errdefs.Conflict, "the sandbox has its GPUs in use; pause it with files_only first")
		}
		return m.withStateKept(in, func() error {
			v, err := m.restart(ctx, &record, from, true, write)
			if err == nil {
				m.supersedeLocked(in, record.Snapshot)
				m.adopt(record, v.Machine, v.agent)
			}
			return err
		})
	}, func(paused Record) (err error) {
		if err := m.keepPauseAsStep(paused); err != nil {
			return err
		}
		if record, err = m.wake(ctx, paused, from, true, write); err == nil && record.Snapshot != paused.Snapshot {
			m.discard(paused.Snapshot)
		}
		return err
	})
	return record, err
}

// wake starts a paused sandbox from a snapshot.
func (m *Manager) wake(ctx context.Context, record Record, from Snapshot, newBoot bool, write func(*Record) error) (Record, error) {
	leave, err := m.enterHomeLocked(ctx, record)
	if err != nil {
		return Record{}, err
	}
	defer leave()
	if err := m.admitPaused(ctx, record); err != nil {
		return Record{}, err
	}
	v, err := m.restart(ctx, &record, from, newBoot, write)
	if err != nil {
		m.vacate(record.Project, record.Resources)
		return Record{}, err
	}
	m.adopt(record, v.Machine, v.agent)
	return record, nil
}

// restart gives a sandbox a new machine, and records that.
func (m *Manager) restart(ctx context.Context, record *Record, from Snapshot, newBoot bool, write func(*Record) error) (*vessel, error) {
	if record.MaxProcesses != from.Resources().MaxProcesses {
		return nil, errdefs.New(errdefs.Conflict, "the snapshot is of a sandbox with another limit of processes")
	} else if err := checkRunsAs(from.Resources(), from.HasMemory(), record.Resources); err != nil {
		return nil, err
	}
	if err := m.takeStartSlot(ctx); err != nil {
		return nil, err
	}
	v, err := m.machines.restore(ctx, from, role{sandboxID: record.ID, shape: record.Resources, defaults: record.Defaults, sameBoot: !newBoot})
	if m.freeStartSlot(); err != nil {
		return nil, err
	}
	if record.State == Paused {
		if record.State = Running; record.Cause != Moved {
			record.startTTL(now())
		}
	}
	record.MachineID, record.Archived = v.ID(), false
	if err := write(record); err != nil {
		m.machines.discard(v)
		return nil, err
	}
	m.release(v, *record)
	return v, nil
}

// supersedeLocked ends an instance whose sandbox, and room, go on in another.
func (m *Manager) supersedeLocked(in *instance, lastPause string) {
	outdated := in.record.Snapshot
	m.takeReading(in, true)
	m.mu.Lock()
	in.record.State, in.replaced = Ended, true
	delete(m.live, in.record.ID)
	m.mu.Unlock()
	close(in.ended)
	m.config.Gateway.Detach(in.machine.ID())
	m.requestCollection()
	m.machines.destroyLater(in.machine, nil)
	if outdated != lastPause {
		m.machines.destroying.Go(func() { m.discard(outdated) })
	}
}
