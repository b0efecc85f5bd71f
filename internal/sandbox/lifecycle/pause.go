package lifecycle

import (
	"context"
	"fmt"

	"ramet/internal/sandbox"
	"ramet/internal/sandbox/checkpoint"
	"ramet/internal/sandbox/instance"
	"ramet/internal/sys/errdefs"
)

// Pause frees a sandbox's memory, and returns once its state would survive a power cut. If it fails, the sandbox runs on.
func (m *Manager) Pause(ctx context.Context, project, id string, content sandbox.Content) (sandbox.Record, error) {
	return m.Sandboxes.Change(ctx, project, id, instance.Change{
		Running: func(_ context.Context, in *instance.Instance) (sandbox.Record, error) {
			return m.pauseOnRequest(in, content)
		},
		Paused: func(_ context.Context, paused sandbox.Record) (sandbox.Record, error) {
			record, err := m.keepPaused(paused)
			if err != nil || content == sandbox.WithMemory {
				return record, err
			}
			return m.dropMemory(record)
		},
	})
}

// PauseRunning is Pause, except that it returns an errdefs.Conflict error for a sandbox that is paused already.
// That sandbox keeps its memory. If Ramet has paused it for a reason of its own, it now stays paused.
func (m *Manager) PauseRunning(ctx context.Context, project, id string, content sandbox.Content) (sandbox.Record, error) {
	return m.Sandboxes.Change(ctx, project, id, instance.Change{
		Running: func(_ context.Context, in *instance.Instance) (sandbox.Record, error) {
			return m.pauseOnRequest(in, content)
		},
		Paused: func(_ context.Context, paused sandbox.Record) (sandbox.Record, error) {
			if _, err := m.keepPaused(paused); err != nil {
				return sandbox.Record{}, err
			}
			return sandbox.Record{}, errdefs.New(errdefs.Conflict, "sandbox %s is paused already", paused.ID)
		},
	})
}

func (m *Manager) pauseOnRequest(in *instance.Instance, content sandbox.Content) (sandbox.Record, error) {
	if in.Record().GPUs > 0 && content == sandbox.WithMemory {
		return sandbox.Record{}, sandbox.NoMemoryWithGPUs("pause with memory", "set files_only")
	}
	return m.PauseLocked(in, sandbox.PauseOptions{Cause: sandbox.Requested, FilesOnly: content == sandbox.FilesOnly})
}

// keepPaused turns a pause that Ramet has made into one that was asked for.
func (m *Manager) keepPaused(paused sandbox.Record) (sandbox.Record, error) {
	changed, err := paused.KeepPaused()
	if err != nil || !changed {
		return paused, err
	}
	err = m.Sandboxes.Commit(&paused)
	return paused, err
}

func (m *Manager) dropMemory(paused sandbox.Record) (sandbox.Record, error) {
	files, err := m.Checkpoints.Load(paused.Snapshot, sandbox.FilesOnly)
	if err != nil {
		return sandbox.Record{}, err
	}
	defer files.Close()
	record := paused
	if err := m.CommitWithSave(&record, files, sandbox.FilesOnly); err != nil {
		return sandbox.Record{}, err
	}
	m.Checkpoints.Delete(paused.Snapshot)
	return record, nil
}

// PauseLocked pauses a running sandbox, and returns its new record. It needs the sandbox's lock.
func (m *Manager) PauseLocked(in *instance.Instance, options sandbox.PauseOptions) (sandbox.Record, error) {
	return m.PauseLockedAs(in, in.Record(), options)
}

// PauseLockedAs is PauseLocked with a changed record, which holds only if the pause succeeds.
func (m *Manager) PauseLockedAs(in *instance.Instance, record sandbox.Record, options sandbox.PauseOptions) (sandbox.Record, error) {
	if options.Cause == sandbox.Moved && record.GPUs > 0 {
		return sandbox.Record{}, sandbox.ErrStaysWithGPUs
	}
	unmark := in.MarkLeaving()
	defer unmark()
	unquiesce, err := in.Quiesce()
	if err != nil {
		return sandbox.Record{}, err
	}
	defer unquiesce()
	if err := record.Pause(options); err != nil {
		return sandbox.Record{}, err
	}
	if err := m.stopAndCommit(in, &record, sandbox.Content(options.FilesOnly)); err != nil {
		m.Machines.Continue(in.Machine())
		return sandbox.Record{}, explainFailedPause(err)
	}
	m.retire(in, record)
	return record, nil
}

func explainFailedPause(err error) error {
	err = sandbox.ExplainFullDisk(err)
	if errdefs.Is(err, errdefs.NoSpace) {
		return errdefs.New(errdefs.NoSpace, "%v; the sandbox runs on", err)
	}
	return fmt.Errorf("pause the sandbox: %w", err)
}

// stopAndCommit leaves the machine stopped.
func (m *Manager) stopAndCommit(in *instance.Instance, record *sandbox.Record, content sandbox.Content) error {
	saved, err := in.StopAndSave()
	if err != nil {
		return err
	}
	defer saved.Close()
	return m.CommitWithSave(record, saved, content)
}

// CommitWithSave stores a snapshot as a sandbox's last save, and then the record that names it. It needs the sandbox's lock.
func (m *Manager) CommitWithSave(record *sandbox.Record, saved sandbox.Snapshot, content sandbox.Content) error {
	if err := m.Attachments.SyncVolumes(*record); err != nil {
		return err
	}
	m.History.AwaitStored(*record)
	target := checkpoint.Target{
		Project:  record.Project,
		Name:     m.IDs.NewSnapshot(),
		Replaces: record.Snapshot,
		Content:  content,
		Priority: checkpoint.LastSave,
	}
	if record.Cause.IsShortage() {
		target.Priority = checkpoint.ForcedPause
	}
	record.Snapshot = target.Name
	record.Archived = false
	return m.Checkpoints.Put(target, saved, func() error {
		if err := m.Cluster.ShareWithSteps(*record, target.Name); err != nil {
			m.Checkpoints.Delete(target.Name)
			return err
		}
		return m.Sandboxes.Commit(record)
	})
}
