package database

import (
	"context"
	"fmt"
	"math"
	"strconv"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

// SnapshotRecords stores the records of named snapshots, and knows which snapshots of any kind are in use.
type SnapshotRecords struct{ *core }

func snapshotColumns(r *sandbox.SnapshotRecord) columns {
	return columns{
		"id":            &r.ID,
		"project":       &r.Project,
		"name":          &r.Name,
		"sandbox_id":    &r.SandboxID,
		"template":      &r.Template,
		"image":         &r.Image,
		"defaults":      asJSON(&r.Defaults),
		"env":           asJSON(&r.Env),
		"egress":        asJSON(&r.Egress),
		"isolation":     &r.Isolation,
		"cpus":          &r.CPUs,
		"memory_mib":    &r.MemoryMiB,
		"disk_mib":      &r.DiskMiB,
		"max_processes": &r.MaxProcesses,
		"has_memory":    &r.HasMemory,
		"bytes":         &r.Bytes,
		"created_at":    micros{&r.CreatedAt},
	}
}

var (
	snapshotColumnList = columnList(snapshotColumns)
	insertSnapshot     = insertInto("snapshots", snapshotColumns)
)

// selectSnapshots takes what follows WHERE.
func (s *SnapshotRecords) selectSnapshots(ctx context.Context, where string, values params) ([]sandbox.SnapshotRecord, error) {
	resultColumns := func(r *sandbox.SnapshotRecord) columns {
		return snapshotColumns(r).with(columns{"seq": &r.Cursor, "is_archived": &r.Archived})
	}
	query := `SELECT ` + snapshotColumnList + `, seq, ` + s.dialect.fragments().snapshotIsArchived + ` AS is_archived FROM snapshots WHERE ` + where
	return selectAll(ctx, s.readers, resultColumns, query, values)
}

// InsertSnapshot implements sandbox.Store.
func (s *SnapshotRecords) InsertSnapshot(ctx context.Context, r sandbox.SnapshotRecord) error {
	defer s.newEvents.raise()
	err := s.durable.transact(ctx,
		newStatement(`DELETE FROM snapshots WHERE id = @id`, params{"id": r.Replaces}),
		newStatement(insertSnapshot, snapshotColumns(&r)),
	)
	if s.dialect.isDuplicate(err) && r.Name != "" {
		return nameTaken("snapshot")
	}
	return err
}

// DeleteSnapshot implements sandbox.Store.
func (s *SnapshotRecords) DeleteSnapshot(ctx context.Context, id string) error {
	defer s.newEvents.raise()
	return s.durable.exec(ctx, `DELETE FROM snapshots WHERE id = @id`, params{"id": id})
}

// Snapshot implements sandbox.Store.
func (s *SnapshotRecords) Snapshot(ctx context.Context, project, id string) (sandbox.SnapshotRecord, error) {
	found, err := s.selectSnapshots(ctx, `project = @project AND (id = @id OR (name = @id AND name != ''))`, params{"project": project, "id": id})
	if err != nil {
		return sandbox.SnapshotRecord{}, err
	}
	if len(found) == 0 {
		return sandbox.SnapshotRecord{}, errdefs.New(errdefs.NotFound, "there is no snapshot %.70q", id)
	}
	return found[0], nil
}

// Snapshots implements sandbox.Store.
func (s *SnapshotRecords) Snapshots(ctx context.Context, q sandbox.Query) ([]sandbox.SnapshotRecord, error) {
	before := int64(math.MaxInt64)
	if q.After != "" {
		before, _ = strconv.ParseInt(q.After, 10, 64) // A malformed cursor gives 0, which finds nothing.
	}
	const where = `project = @project AND @source IN ('', sandbox_id) AND seq < @before ORDER BY seq DESC LIMIT @limit`
	return s.selectSnapshots(ctx, where, params{"project": q.Project, "source": q.Source, "before": before, "limit": q.Limit})
}

// SnapshotsInUse implements sandbox.Store.
func (s *SnapshotRecords) SnapshotsInUse(ctx context.Context, project string) ([]string, error) {
	query := s.inUseQuery(`project = @project`, `project = @project`)
	if project == "" {
		query = s.inUseQuery(`true`, `node = @node`)
	}
	return selectValues[string](ctx, s.readers, query, params{"project": project, "node": s.dialect.nodeName()})
}

// inUseQuery selects the named snapshots that meet one condition, and the pauses, fork points and steps of the sandboxes that meet another.
func (s *SnapshotRecords) inUseQuery(ofNamed, ofSandboxes string) string {
	forkPoints := fmt.Sprintf(s.dialect.fragments().jsonElements, "lineage")
	return `SELECT id FROM snapshots WHERE ` + ofNamed + `
		UNION SELECT snapshot FROM sandboxes WHERE ` + ofSandboxes + ` AND snapshot != ''
		UNION SELECT point.value ->> 'snapshot' FROM sandboxes, ` + forkPoints + ` AS point WHERE ` + ofSandboxes + ` AND lineage != ''
		UNION SELECT steps.snapshot FROM steps JOIN sandboxes ON id = sandbox_id WHERE ` + ofSandboxes + ` AND steps.snapshot != ''`
}
