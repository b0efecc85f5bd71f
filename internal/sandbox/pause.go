package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"ramet/internal/sys/errdefs"
)

// Pause frees a sandbox's memory, and returns once its state would survive a
// power cut. If it fails, the sandbox runs on.
func (m *Manager) Pause(ctx context.Context, project, id string, filesOnly bool) (record Record, err error) {
	err = m.change(ctx, project, id, func(in *instance) error {
		if in.record.GPUs > 0 && !filesOnly {
			return noMemoryWithGPUs("pause with memory", "set files_only")
		}
		err := m.pauseLocked(in, filesOnly, Requested, "")
		record = in.record
		return err
	}, func(paused Record) (err error) {
		record, err = m.stayPaused(paused)
		if err == nil && filesOnly {
			record, err = m.dropMemory(record)
		}
		return err
	})
	return record, err
}

// stayPaused makes a pause that Ramet has made one that was asked for.
func (m *Manager) stayPaused(paused Record) (Record, error) {
	if err := paused.checkNotLost(); err != nil { // Success would say that the lost work is safe.
		return Record{}, err
	}
	if paused.WasPaused && paused.Cause != Moved {
		return paused, nil
	}
	paused.WasPaused = true
	paused.Cause = Requested
	paused.Notice = ""
	err := m.config.Store.CommitSandboxes(context.Background(), &paused)
	return paused, err
}

func (m *Manager) pauseLocked(in *instance, filesOnly bool, cause Reason, notice string) error {
	return m.pauseAs(in, in.record, filesOnly, cause, notice)
}

// pauseAs also changes the sandbox's record, if it succeeds.
func (m *Manager) pauseAs(in *instance, record Record, filesOnly bool, cause Reason, notice string) (err error) {
	if cause == Moved && record.GPUs > 0 {
		return errStaysWithGPUs
	}
	in.pausing.Store(true)
	defer in.pausing.Store(false)
	speak, err := in.hush()
	if err != nil {
		return err
	}
	defer speak()
	record.State, record.Cause, record.Notice, record.PausedAt = Paused, cause, notice, now()
	record.SavedAt = record.PausedAt
	if cause == Requested || cause == Unused || cause == Expired {
		record.WasPaused = true
	}
	if filesOnly && cause.isShortage() { // Nobody has asked for its programs to end.
		record.LostAt = record.PausedAt
		record.LossReported = false
	}
	if err := m.stopAndKeep(in, &record, filesOnly); err != nil {
		m.machines.release(&vessel{Machine: in.machine, held: true})
		if err = explainFullDisk(err); errdefs.Is(err, errdefs.NoSpace) {
			return errdefs.New(errdefs.NoSpace, "%v; the sandbox runs on", err)
		}
		return fmt.Errorf("pause the sandbox: %w", err)
	}
	m.retireLocked(in, record)
	return nil
}

// stopAndKeep stores a machine, which stays stopped, and then the record that names it.
func (m *Manager) stopAndKeep(in *instance, record *Record, filesOnly bool) error {
	snapshot, err := m.save(in, SaveOptions{Stay: true})
	if err != nil {
		return err
	}
	defer snapshot.Close()
	return m.keepAsPause(record, snapshot, filesOnly)
}

// keepAsPause makes a snapshot the sandbox's last pause, and stores its record.
func (m *Manager) keepAsPause(record *Record, saved Snapshot, filesOnly bool) error {
	if err := m.syncVolumes(*record); err != nil {
		return err
	}
	replaces := record.Snapshot
	record.Snapshot, record.Archived = m.newSnapshotID(), false
	m.awaitStored(*record)
	return m.keep(record.Project, record.Snapshot, replaces, saved, filesOnly, urgencyOfPause(record.Cause), func(ctx context.Context) error {
		if err := m.share(*record, true, record.Snapshot); err != nil {
			m.discard(record.Snapshot)
			return err
		}
		return m.config.Store.CommitSandboxes(ctx, record)
	})
}

func (m *Manager) dropMemory(paused Record) (Record, error) {
	files, err := m.config.Snapshots.Load(paused.Snapshot, true)
	if err != nil {
		return Record{}, err
	}
	defer files.Close()
	record := paused
	if err := m.keepAsPause(&record, files, true); err != nil {
		return Record{}, err
	}
	m.discard(paused.Snapshot)
	return record, nil
}

// ResumeRequest says how to resume. TTL is by default the one that was last set.
type ResumeRequest struct {
	TTL time.Duration
	// FilesOnly boots afresh on the sandbox's files.
	FilesOnly bool
	// AfterReport is for a protocol whose clients resume with the call that also attaches to a running sandbox.
	// That accepts a loss of state only after MarkLossReported.
	AfterReport bool

	cause Reason
	// size has what is to change of its shape.
	size Resources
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
		record, err = m.resumeLocked(ctx, paused, request)
		return err
	})
	return record, err
}

func (m *Manager) resumeLocked(ctx context.Context, paused Record, request ResumeRequest) (Record, error) {
	lost := paused.HasLostState()
	acceptsLoss := request.cause == "" && (!request.AfterReport || paused.LossReported)
	if lost && !acceptsLoss {
		return Record{}, paused.checkNotLost()
	}
	// It stays in place, to fall back on if the machine is lost.
	snapshot, err := m.config.Snapshots.Load(paused.Snapshot, request.FilesOnly)
	if err != nil {
		return Record{}, err
	}
	defer snapshot.Close()
	if paused.Cause == Moved && request.TTL == 0 {
		request.cause, paused.Notice = Moved, ""
	}
	if request.TTL != 0 {
		paused.setTTL(request.TTL)
	}
	paused.Cause = cmp.Or(request.cause, Requested)
	// One that has shrunk, and then gone back to an earlier pause, needs the size of that.
	paused.MemoryMiB, paused.DiskMiB = max(paused.MemoryMiB, snapshot.Resources().MemoryMiB), max(paused.DiskMiB, snapshot.Resources().DiskMiB)
	if paused.Isolation == MicroVM && snapshot.HasMemory() {
		paused.CPUs, paused.MemoryMiB = snapshot.Resources().CPUs, snapshot.Resources().MemoryMiB
	}
	paused.Resources = request.size.over(paused.Resources)
	// After a loss its programs would draw the random numbers again that they drew since the save.
	return m.wake(ctx, paused, snapshot, lost, m.recordRunning)
}

// Dismiss pauses a persistent sandbox, and deletes any other.
func (m *Manager) Dismiss(ctx context.Context, project, id string) error {
	err := m.change(ctx, project, id, func(in *instance) error {
		if in.record.IsPersistent() {
			return m.pauseLocked(in, in.record.GPUs > 0, Requested, "")
		}
		return m.endLocked(in, Deleted, "it was deleted")
	}, func(paused Record) error {
		if !paused.IsPersistent() {
			return m.endPaused(paused, Deleted, "it was deleted")
		}
		_, err := m.stayPaused(paused)
		return err
	})
	if errdefs.Is(err, errdefs.SandboxEnded) {
		return m.Delete(ctx, project, id)
	}
	return err
}
