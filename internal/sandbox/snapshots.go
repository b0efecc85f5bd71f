package sandbox

import (
	"cmp"
	"context"
	"io"
	"strings"
	"time"

	"ramet/internal/guest"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// SnapshotRecord is what is stored of a named snapshot. Its ID is also the back end's name for it.
type SnapshotRecord struct {
	ID, Project, Name string
	// SandboxID is empty for an import.
	SandboxID string
	Origin
	Resources
	HasMemory bool
	// Bytes includes what it shares with others.
	Bytes     int64
	CreatedAt time.Time
	// These two are only reported by a store. Cursor is the After of the next page, and outlasts the snapshot.
	Archived bool
	Cursor   string
	// Replaces is the id of one that a store deletes as it inserts this.
	Replaces string
}

// Origin is what a sandbox takes from a snapshot besides its machine. It travels in an export.
type Origin struct {
	Template string            `json:"template"`
	Image    string            `json:"image,omitempty"`
	Defaults guest.Defaults    `json:"defaults,omitzero"`
	Env      map[string]string `json:"env,omitempty"`
	Egress   Egress            `json:"network,omitzero"`
}

func (m *Manager) newSnapshotID() string { return m.newName("sn") }

// IsLasting tells a named snapshot or a pause from a step or a fork point.
func IsLasting(name string) bool { return looksLikeID(name) && strings.HasPrefix(name, "sn") }

// TakeSnapshot stores a running or paused sandbox, which stays as it is.
func (m *Manager) TakeSnapshot(ctx context.Context, project, id, name string, filesOnly bool) (SnapshotRecord, error) {
	return m.takeSnapshot(ctx, project, id, name, "", filesOnly)
}

// ReplaceSnapshot is TakeSnapshot, in place of any that has the name. That stays if this fails.
func (m *Manager) ReplaceSnapshot(ctx context.Context, project, id, name string, filesOnly bool) (SnapshotRecord, error) {
	old, err := m.Snapshot(ctx, project, name)
	if err != nil && !errdefs.Is(err, errdefs.NotFound) {
		return SnapshotRecord{}, err
	}
	record, err := m.takeSnapshot(ctx, project, id, name, old.ID, filesOnly)
	if err == nil {
		m.discard(old.ID)
	}
	return record, err
}

func (m *Manager) takeSnapshot(ctx context.Context, project, id, name, replaces string, filesOnly bool) (SnapshotRecord, error) {
	if err := checkName(name); err != nil {
		return SnapshotRecord{}, err
	}
	ctx, done, err := m.beginRequest(ctx)
	if err != nil {
		return SnapshotRecord{}, err
	}
	defer done()
	source, saved, err := m.capture(ctx, project, id, filesOnly)
	if err != nil {
		return SnapshotRecord{}, err
	}
	defer saved.Close()
	if source.GPUs > 0 && source.State == Running && !filesOnly {
		return SnapshotRecord{}, noMemoryWithGPUs("snapshot with memory", "set files_only")
	}
	if err := m.syncVolumes(source); err != nil {
		return SnapshotRecord{}, err
	}
	record := SnapshotRecord{
		ID: m.newSnapshotID(), Project: project, Name: name, SandboxID: source.ID, Resources: saved.Resources(), Replaces: replaces,
		Origin: Origin{source.Template, source.Image, source.Defaults, source.Env, source.Network.Egress()}, HasMemory: saved.HasMemory() && !filesOnly,
	}
	err = m.keep(project, record.ID, replaces, saved, filesOnly, storedData, m.recordSnapshot(&record))
	return record, err
}

// capture returns a sandbox's present state, whether it is running or paused.
func (m *Manager) capture(ctx context.Context, project, id string, filesSuffice bool) (source Record, saved Snapshot, err error) {
	err = m.change(ctx, project, id, func(in *instance) (err error) {
		source = in.record
		saved, err = m.saveRunning(in)
		return err
	}, func(paused Record) (err error) {
		if err := paused.checkNotLost(); err != nil {
			return err
		}
		source = paused
		saved, err = m.config.Snapshots.Load(paused.Snapshot, filesSuffice)
		return err
	})
	if owner, is := ownerIn(err); is {
		source, _, saved, err = m.borrowFrom(ctx, owner, Errand{Project: project, ID: id, Capture: true, FilesOnly: filesSuffice})
	}
	return source, saved, err
}

func (m *Manager) recordSnapshot(record *SnapshotRecord) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := m.share(Record{Project: record.Project}, false, record.ID); err != nil {
			m.discard(record.ID)
			return err
		}
		record.CreatedAt, record.Bytes = now(), m.config.Snapshots.Bytes(record.ID)
		return m.config.Store.InsertSnapshot(ctx, *record)
	}
}

// Snapshot finds one by its id or name.
func (m *Manager) Snapshot(ctx context.Context, project, id string) (SnapshotRecord, error) {
	return m.config.Store.Snapshot(ctx, project, id)
}

// Snapshots returns a project's, newest first.
func (m *Manager) Snapshots(ctx context.Context, query Query) ([]SnapshotRecord, error) {
	return m.config.Store.Snapshots(ctx, query)
}

// SnapshotChanges checks a snapshot's manifest, and returns a way to visit the names that it has changed over its image. That works until ctx ends.
func (m *Manager) SnapshotChanges(ctx context.Context, record SnapshotRecord) (each snapshot.Listing, err error) {
	err = m.compare(ctx, record.Project, func(c *comparison) error {
		var opened io.Closer
		each, opened, err = m.config.Snapshots.Changes(c.ctx, record.ID)
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, func() { _ = opened.Close() }) // It is only read.
		return each(func(snapshot.Entry) {})
	})
	return each, err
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
	if current, err := m.Get(ctx, project, id); err == nil && fingerprint(current.Defaults) != fingerprint(target.Defaults) {
		return Record{}, errdefs.New(errdefs.Conflict, "the snapshot is of a sandbox of another image or template")
	}
	saved, err := m.config.Snapshots.Load(target.ID, false)
	if err != nil {
		return Record{}, err
	}
	defer saved.Close()
	if err := m.takeFromOlder(ctx, project, id); err != nil {
		return Record{}, err
	}
	// It also becomes the sandbox's last pause, so that a reboot does not undo it.
	record, err := m.replace(ctx, project, id, saved, func(record *Record) error {
		record.goBackTo(target.CreatedAt)
		record.Cause = RolledBack
		record.SavedAt = now()
		if target.SandboxID != record.ID { // Its own past stays under the rules that it has been given since.
			record.Network = record.Network.narrowedBy(target.Egress)
		}
		return m.keepAsPause(record, saved, false)
	})
	if in := m.instanceOf(project, record.ID); err == nil && in != nil {
		m.leaveStep(in, Step{Kind: RewindStep, Command: "to snapshot " + cmp.Or(target.Name, target.ID)})
	}
	return record, err
}
