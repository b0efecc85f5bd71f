package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"ramet/internal/fault"
)

// Pause frees a sandbox's memory, and returns once its state would survive a
// power cut. If it fails, the sandbox runs on.
func (m *Manager) Pause(ctx context.Context, project, id string, filesOnly bool) (record Record, err error) {
	err = m.change(ctx, project, id, func(in *instance) error {
		err := m.pauseLocked(in, filesOnly, "")
		record = in.record
		return err
	}, func(paused Record) error {
		record = paused
		return nil
	})
	return record, err
}

func (m *Manager) pauseLocked(in *instance, filesOnly bool, notice string) (err error) {
	in.pausing.Store(true)
	defer in.pausing.Store(false)
	speak, err := in.hush()
	if err != nil {
		return err
	}
	defer speak()
	record := in.record
	record.State, record.Snapshot, record.Notice = Paused, newSnapshotID(), notice
	if err := m.keep(in, &record, filesOnly); err != nil {
		ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
		defer cancel()
		if in.machine.Continue(ctx) != nil {
			in.machine.Kill() // It would otherwise look alive, and answer nothing.
		}
		if err = explainFullDisk(err); fault.Is(err, fault.NoSpace) {
			return fault.New(fault.NoSpace, "%v; the sandbox runs on", err)
		}
		return fmt.Errorf("pause the sandbox: %w", err)
	}
	m.retireLocked(in, record)
	return nil
}

// keep stores a stopped machine, and then the record that names it.
func (m *Manager) keep(in *instance, record *Record, filesOnly bool) error {
	snapshot, err := m.save(in, SaveOptions{ToKeep: true, Stay: true})
	if err != nil {
		return err
	}
	defer snapshot.Close()
	if err := m.config.Backend.Keep(record.Snapshot, snapshot, filesOnly); err != nil {
		return err
	}
	return m.commitPause(record, in.record.Snapshot)
}

func (m *Manager) commitPause(record *Record, replaces string) error {
	return m.commitKept(record.Project, record.Snapshot, replaces, func(ctx context.Context) error { return m.config.Store.CommitSandbox(ctx, record) })
}

func (m *Manager) discard(snapshot string) {
	if snapshot == "" {
		return
	}
	if err := m.config.Backend.Discard(snapshot); err != nil {
		m.config.Log.Error("a snapshot could not be removed, and is left for the next start", "snapshot", snapshot, "error", err)
	}
}

// ResumeRequest says how to resume. TTL is by default the one that was last set.
type ResumeRequest struct {
	TTL time.Duration
	// FilesOnly boots afresh on the sandbox's files.
	FilesOnly bool
}

// Resume returns once a paused sandbox takes commands. It leaves a running one as it is.
func (m *Manager) Resume(ctx context.Context, project, id string, request ResumeRequest) (record Record, err error) {
	if err := checkTTL(cmp.Or(request.TTL, DefaultTTL)); err != nil {
		return Record{}, err
	}
	ctx, done, err := m.beginRequest(ctx)
	if err != nil {
		return Record{}, err
	}
	defer done()
	err = m.change(ctx, project, id, func(in *instance) error {
		record = in.record
		return nil
	}, func(paused Record) (err error) {
		if err := m.admit(ctx, project, paused.Shape); err != nil {
			return err
		}
		if record, err = m.resume(ctx, paused, request); err != nil {
			m.admission.release(paused.Shape)
		}
		return err
	})
	return record, err
}

// resume leaves the snapshot in place, to fall back on if the machine is lost.
func (m *Manager) resume(ctx context.Context, record Record, request ResumeRequest) (Record, error) {
	snapshot, err := m.config.Backend.Load(record.Snapshot, request.FilesOnly)
	if err != nil {
		return Record{}, err
	}
	defer snapshot.Close()
	if err := m.takeStartSlot(ctx); err != nil {
		return Record{}, err
	}
	defer m.freeStartSlot()
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	v, err := m.machines.start(ctx, Start{ID: record.ID}, snapshot, "")
	if err != nil {
		return Record{}, err
	}
	record.State, record.TTL = Running, cmp.Or(request.TTL, record.TTL)
	record.Deadline = now().Add(record.TTL)
	if err := m.config.Store.UpdateSandbox(context.WithoutCancel(ctx), &record); err != nil {
		v.agent.Close(errDiscarded)
		m.machines.destroy(v.Machine) // Now, since the next try needs its id.
		return Record{}, fmt.Errorf("record the resume: %w", err)
	}
	m.adopt(record, v.Machine, v.agent)
	return record, nil
}

// Dismiss pauses a persistent sandbox, and deletes any other.
func (m *Manager) Dismiss(ctx context.Context, project, id string) error {
	record, err := m.Get(ctx, project, id)
	if err != nil {
		return err
	}
	if !record.Persistent || record.State == Ended {
		return m.Delete(ctx, project, record.ID)
	}
	_, err = m.Pause(ctx, project, record.ID, false)
	return err
}
