package sandbox

import (
	"context"
	"errors"
	"syscall"
	"time"

	"ramet/internal/fault"
	"ramet/internal/snapshot"
)

// SnapshotRecord is what is stored of a named snapshot. Its ID is also the back end's name for it.
type SnapshotRecord struct {
	ID, Project, Name string
	// SandboxID is empty for an import.
	SandboxID string
	Origin
	Shape
	HasMemory bool
	// Bytes includes what it shares with others.
	Bytes     int64
	CreatedAt time.Time
}

// Origin is what a sandbox takes from a snapshot besides its machine. It travels in an export.
type Origin struct {
	Template  string            `json:"template"`
	Isolation string            `json:"isolation"`
	Env       map[string]string `json:"env,omitempty"`
}

func newSnapshotID() string { return "sn" + newID()[len("sb"):] }

// TakeSnapshot stores a running or paused sandbox, which stays as it is.
func (m *Manager) TakeSnapshot(ctx context.Context, project, id, name string, filesOnly bool) (SnapshotRecord, error) {
	if err := checkName(name); err != nil {
		return SnapshotRecord{}, err
	}
	ctx, done, err := m.beginRequest(ctx)
	if err != nil {
		return SnapshotRecord{}, err
	}
	defer done()
	source, saved, err := m.capture(ctx, project, id, SaveOptions{ToKeep: true})
	if err != nil {
		return SnapshotRecord{}, err
	}
	defer saved.Close()
	record := SnapshotRecord{
		ID: newSnapshotID(), Project: project, Name: name, SandboxID: source.ID, Shape: source.Shape,
		Origin: Origin{source.Template, source.Isolation, source.Env}, HasMemory: saved.HasMemory() && !filesOnly,
	}
	if err := m.config.Backend.Keep(record.ID, saved, filesOnly); err != nil {
		return SnapshotRecord{}, explainFullDisk(err)
	}
	return m.recordSnapshot(record)
}

// capture returns a sandbox's present state, whether it is running or paused.
func (m *Manager) capture(ctx context.Context, project, id string, options SaveOptions) (source Record, saved Snapshot, err error) {
	err = m.change(ctx, project, id, func(in *instance) error {
		speak, err := in.hush()
		if err != nil {
			return err
		}
		defer speak()
		source = in.record
		saved, err = m.save(in, options)
		return err
	}, func(paused Record) (err error) {
		source = paused
		saved, err = m.config.Backend.Load(paused.Snapshot, false)
		return err
	})
	return source, saved, err
}

func (m *Manager) recordSnapshot(record SnapshotRecord) (SnapshotRecord, error) {
	record.CreatedAt, record.Bytes = now(), m.config.Backend.KeptBytes(record.ID)
	err := m.commitKept(record.Project, record.ID, "", func(ctx context.Context) error { return m.config.Store.InsertSnapshot(ctx, record) })
	if fault.Is(err, fault.Conflict) {
		m.discard(record.ID)
	}
	return record, err
}

// commitKept writes the record that names a newly kept snapshot, if there is room for that.
// After an error the write may yet survive, so the snapshot is left for the next start to judge.
func (m *Manager) commitKept(project, name, replaces string, write func(context.Context) error) error {
	ctx := context.Background()
	if m.config.Limits.ProjectStorageMiB > 0 {
		unlock, _ := m.lockKey(ctx, project, "\nstorage") // Only its context could make it fail.
		defer unlock()
	}
	used, err := m.storageOf(ctx, project, name, replaces)
	if err == nil {
		err = m.checkRoom(used)
	}
	if err != nil {
		m.discard(name)
		return err
	}
	return write(ctx)
}

// storageOf measures a project's snapshots, with one more and one less. Without a quota it is zero.
func (m *Manager) storageOf(ctx context.Context, project, with, without string) (int64, error) {
	if m.config.Limits.ProjectStorageMiB == 0 {
		return 0, nil
	}
	names, err := m.config.Store.SnapshotsInUse(ctx, project)
	for i := range names {
		if names[i] == without {
			names[i] = with
		}
	}
	return m.config.Backend.KeptBytes(append(names, with)...), err
}

// checkRoom also keeps snapshots from filling the disk under the running sandboxes.
func (m *Manager) checkRoom(used int64) error {
	if most := int64(m.config.Limits.ProjectStorageMiB); most > 0 && used > most<<20 {
		return fault.New(fault.NoSpace, "the project's snapshots and paused sandboxes may take %d MiB together", most)
	}
	if m.config.Host.DiskLeft() < 0 {
		return explainFullDisk(syscall.ENOSPC)
	}
	return nil
}

func explainFullDisk(err error) error {
	if errors.Is(err, syscall.ENOSPC) {
		return fault.New(fault.NoSpace, "the host's disk has no room for the snapshot")
	}
	return err
}

// Snapshot finds one by its id or name.
func (m *Manager) Snapshot(ctx context.Context, project, id string) (SnapshotRecord, error) {
	return m.config.Store.Snapshot(ctx, project, id)
}

// Snapshots returns a project's, newest first.
func (m *Manager) Snapshots(ctx context.Context, query Query) ([]SnapshotRecord, error) {
	return m.config.Store.Snapshots(ctx, query)
}

// SnapshotChanges visits the names that a snapshot has changed over its image.
func (m *Manager) SnapshotChanges(record SnapshotRecord, visit func(snapshot.Entry)) error {
	return m.config.Backend.Changes(record.ID, visit)
}

// DeleteSnapshot harms no sandbox that was made from it.
func (m *Manager) DeleteSnapshot(ctx context.Context, project, id string) error {
	record, err := m.Snapshot(ctx, project, id)
	if err == nil {
		err = m.config.Store.DeleteSnapshot(context.WithoutCancel(ctx), record.ID)
	}
	if err == nil {
		m.discard(record.ID)
	}
	return err
}

// RollBack replaces a sandbox's whole state with a snapshot's. The sandbox keeps its id, and runs afterwards.
func (m *Manager) RollBack(ctx context.Context, project, id, snapshotID string) (Record, error) {
	target, err := m.Snapshot(ctx, project, snapshotID)
	if err != nil {
		return Record{}, err
	}
	// It becomes the sandbox's last pause, so that a crash leaves either the old state or the new.
	adopt := func(before Record) (Record, error) {
		if before.Shape != target.Shape {
			return before, fault.New(fault.Conflict, "the snapshot is of a sandbox of another size")
		}
		saved, err := m.config.Backend.Load(target.ID, false)
		if err != nil {
			return before, err
		}
		defer saved.Close()
		record := before
		record.State, record.Snapshot, record.Notice = Paused, newSnapshotID(), ""
		if err := m.config.Backend.Keep(record.Snapshot, saved, false); err != nil {
			return before, explainFullDisk(err)
		}
		return record, m.commitPause(&record, before.Snapshot)
	}
	err = m.change(ctx, project, id, func(in *instance) error {
		record, err := adopt(in.record)
		if err == nil {
			m.retireLocked(in, record)
		}
		return err
	}, func(paused Record) error {
		_, err := adopt(paused)
		if err == nil {
			m.discard(paused.Snapshot)
		}
		return err
	})
	if err != nil {
		return Record{}, err
	}
	return m.Resume(ctx, project, id, ResumeRequest{})
}
