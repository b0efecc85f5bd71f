package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"io"

	"ramet/internal/sys/errdefs"
)

// ExportOptions say what an export holds. By default that is the snapshot's files and its image.
type ExportOptions struct {
	WithoutImage  bool
	WithVariables bool
	// WithMemory implies WithVariables, since the agent and each program remember those.
	WithMemory bool
}

// ExportSnapshot checks a snapshot, and returns the function that writes it, which must be called.
func (m *Manager) ExportSnapshot(ctx context.Context, project, id string, options ExportOptions) (write func(io.Writer) error, err error) {
	record, err := m.Snapshot(ctx, project, id)
	if err != nil {
		return nil, err
	}
	if !options.WithVariables && !options.WithMemory {
		record.Env = nil
	}
	details, _ := json.Marshal(record.Origin) // Strings always encode.
	// It reads all the metadata, and for a microVM starts a helper, as a comparison does.
	err = m.compare(ctx, project, func(c *comparison) (err error) {
		write, err = m.config.Snapshots.Export(c.ctx, record.ID, details, options)
		return err
	})
	return write, err
}

// ImportSnapshot stores an export. A sentry trusts saved memory, so only a trusted caller's is taken.
func (m *Manager) ImportSnapshot(ctx context.Context, project, name string, data io.Reader, trusted bool) (SnapshotRecord, error) {
	if err := checkName(name); err != nil {
		return SnapshotRecord{}, err
	}
	record := SnapshotRecord{ID: m.newSnapshotID(), Project: project, Name: name}
	used, err := m.storageOf(ctx, project, record.ID, "")
	if err != nil {
		return SnapshotRecord{}, err
	}
	m.arriving.reserve(project, record.ID, 0)
	defer m.arriving.remove(record.ID)
	imported, err := m.config.Snapshots.Import(project, record.ID, data, trusted, func(total int64) error {
		if err := m.checkShare(project, storedData); err != nil {
			return err
		}
		return m.checkQuota(used + total)
	})
	if err != nil {
		return SnapshotRecord{}, explainFullDisk(err)
	}
	record.Resources, record.HasMemory = imported.Resources, imported.HasMemory
	err = json.Unmarshal(imported.Details, &record.Origin)
	if err == nil {
		request := CreateRequest{Source: Source{Template: record.Template, Image: record.Image}, Resources: record.Resources, Env: record.Env}
		if err = cmp.Or(request.normalize(m.config.Limits), CheckDefaults(record.Defaults), record.Egress.Network().check()); err == nil && request.Resources != record.Resources {
			err = errdefs.New(errdefs.Invalid, "it does not give its size")
		}
		record.Template = request.Template
	}
	if err != nil {
		m.discard(record.ID)
		return SnapshotRecord{}, errdefs.New(errdefs.Invalid, "the snapshot cannot run on this server: %v", err)
	}
	err = m.commitKept(project, record.ID, "", m.recordSnapshot(&record))
	return record, err
}
