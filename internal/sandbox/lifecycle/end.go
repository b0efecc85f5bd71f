package lifecycle

import (
	"context"
	"errors"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sys/errdefs"
)

const deletedDetail = "it was deleted"

// Delete ends a sandbox, or dismisses one that has ended. The sandbox's code has stopped when this returns.
func (m *Manager) Delete(ctx context.Context, project, id string) error {
	_, err := m.Sandboxes.Change(ctx, project, id, instance.Change{Running: m.deleteRunning, Paused: m.deletePaused})
	if owner, isElsewhere := sandbox.OwnerIn(err); isElsewhere {
		err = m.Cluster.DeleteOn(ctx, owner, project, id)
	}
	if errdefs.Is(err, errdefs.SandboxEnded) || errors.Is(err, sandbox.ErrFallingBack) {
		return m.dismiss(ctx, project, id)
	}
	return err
}

// DeletePaused is Delete for a sandbox that is paused. For one that runs, it returns an errdefs.NotFound error.
func (m *Manager) DeletePaused(ctx context.Context, project, id string) error {
	_, err := m.Sandboxes.Change(ctx, project, id, instance.Change{
		Running: func(_ context.Context, in *instance.Instance) (sandbox.Record, error) {
			return sandbox.Record{}, sandbox.NotPaused(in.ID())
		},
		Paused: m.deletePaused,
	})
	return err
}

// DeleteAll deletes the sandboxes of a request that has failed. It leaves any that it cannot reach to their times to live.
func (m *Manager) DeleteAll(records ...sandbox.Record) {
	for _, record := range records {
		err := m.Delete(context.Background(), record.Project, record.ID)
		if err != nil && !errdefs.Is(err, errdefs.NotFound) {
			m.Log.Warn("a sandbox of a failed request could not be deleted", "id", record.ID, "error", err)
		}
	}
}

// PauseOrDelete is for a caller that is done with a sandbox. It pauses a persistent one, and deletes any other.
func (m *Manager) PauseOrDelete(ctx context.Context, project, id string) error {
	_, err := m.Sandboxes.Change(ctx, project, id, instance.Change{
		Running: func(ctx context.Context, in *instance.Instance) (sandbox.Record, error) {
			record := in.Record()
			if !record.IsPersistent() {
				return m.deleteRunning(ctx, in)
			}
			return m.PauseLocked(in, sandbox.PauseOptions{Cause: sandbox.Requested, FilesOnly: record.GPUs > 0})
		},
		Paused: func(ctx context.Context, paused sandbox.Record) (sandbox.Record, error) {
			if !paused.IsPersistent() {
				return m.deletePaused(ctx, paused)
			}
			return m.keepPaused(paused)
		},
	})
	if errdefs.Is(err, errdefs.SandboxEnded) {
		return m.Delete(ctx, project, id)
	}
	if !errors.Is(err, sandbox.ErrFallingBack) {
		return err
	}
	record, err := m.Sandboxes.Get(ctx, project, id)
	if err != nil {
		return err
	}
	if record.IsPersistent() {
		return sandbox.ErrFallingBack
	}
	return m.Delete(ctx, project, id)
}

func (m *Manager) deleteRunning(_ context.Context, in *instance.Instance) (sandbox.Record, error) {
	err := m.EndLocked(in, sandbox.Deleted, deletedDetail)
	return in.Record(), err
}

func (m *Manager) deletePaused(_ context.Context, paused sandbox.Record) (sandbox.Record, error) {
	return m.endPaused(paused, sandbox.Deleted, deletedDetail)
}

// dismiss marks a sandbox that has ended by itself as deleted.
func (m *Manager) dismiss(ctx context.Context, project, id string) error {
	id, err := m.Sandboxes.Resolve(ctx, project, id)
	if err != nil {
		return err
	}
	unlock, err := m.Sandboxes.Lock(ctx, project, id) // A fall back may be under way.
	if err != nil {
		return err
	}
	defer unlock()
	record, err := m.Sandboxes.Get(ctx, project, id)
	if err != nil {
		return err
	}
	if m.Sandboxes.Instance(project, id) != nil {
		return errdefs.New(errdefs.Unavailable, "the sandbox has just been resumed; try again")
	}
	if record.State != sandbox.Ended { // Its end could not be recorded.
		_, err := m.endPaused(record, sandbox.Deleted, deletedDetail)
		return err
	}
	if err := record.Dismiss(); err != nil {
		return err
	}
	return m.Sandboxes.Update(&record)
}

// EndLocked stops a sandbox's code, and records why. It needs the sandbox's lock.
// After an error, a sandbox that was to be deleted is still there.
func (m *Manager) EndLocked(in *instance.Instance, reason sandbox.Reason, detail string) error {
	before := in.Record()
	record, err := m.fallBacks.endedRecord(before, reason, detail)
	if errors.Is(err, errFallBackFailed) {
		m.retire(in, before)
		m.fallBacks.retryLater(before, reason, detail, err)
		return nil
	}
	if err != nil {
		return err
	}
	writeErr := m.Sandboxes.Write(before, record)
	if writeErr == nil {
		m.retire(in, record)
		return nil
	}

	if needsFallBack(before, reason) {
		m.Checkpoints.DeleteIfRefused(record.Snapshot, writeErr)
		m.retire(in, before)
		m.fallBacks.retryLater(before, reason, detail, writeErr)
		return nil
	}
	if err := m.Cluster.EndUnrecorded(record, writeErr); err != nil {
		return err
	}
	m.Log.Error("a sandbox's end could not be recorded", "id", record.ID, "error", writeErr)
	record.Snapshot = before.Snapshot // The stored record still names it.
	m.retire(in, record)
	// The next start would take the sandbox back to either of these.
	if record.Snapshot != "" {
		return errdefs.New(errdefs.Unavailable, "the sandbox has stopped, but its last pause could not be deleted; try again")
	}
	if record.HasHistory() {
		return errdefs.New(errdefs.Unavailable, "the sandbox has stopped, but its steps could not be deleted; try again")
	}
	return nil
}

// DestroyLocked is EndLocked for a sandbox whose memory and disk are needed at once.
func (m *Manager) DestroyLocked(in *instance.Instance, reason sandbox.Reason, detail string) {
	in.TakeLastReading()
	m.Machines.Destroy(in.Machine())    // This comes first, since the record needs disk too.
	_ = m.EndLocked(in, reason, detail) // A failure has been logged.
}

// endPaused ends a sandbox that has no machine.
func (m *Manager) endPaused(paused sandbox.Record, reason sandbox.Reason, detail string) (sandbox.Record, error) {
	record := paused
	if err := record.End(reason, detail); err != nil {
		return sandbox.Record{}, err
	}
	if err := m.Sandboxes.Write(paused, record); err != nil {
		return sandbox.Record{}, err
	}
	m.Checkpoints.Delete(paused.Snapshot)
	m.Checkpoints.RequestCollection()
	return record, nil
}
