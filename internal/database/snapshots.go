package database

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"math"
	"strconv"

	"ramet/internal/sandbox"
	"ramet/internal/sys/errdefs"
)

const snapshotColumns = `id, project, name, sandbox_id, template, isolation, env, cpus, memory_mib, disk_mib, max_processes, has_memory, bytes, created_at, image, defaults, egress`

func (s *core) selectSnapshots() string {
	return `SELECT ` + snapshotColumns + `, ` + s.pick(`EXISTS (SELECT 1 FROM archived WHERE snapshot = id)`, `true`) + `, seq FROM snapshots `
}

func scanSnapshot(rows *sql.Rows) (r sandbox.SnapshotRecord, err error) {
	var env, defaults, egress []byte
	var created int64
	err = rows.Scan(&r.ID, &r.Project, &r.Name, &r.SandboxID, &r.Template, &r.Isolation, &env,
		&r.CPUs, &r.MemoryMiB, &r.DiskMiB, &r.MaxProcesses, &r.HasMemory, &r.Bytes, &created, &r.Image, &defaults, &egress, &r.Archived, &r.Cursor)
	if err != nil {
		return r, err
	}
	r.CreatedAt = fromMicros(created)
	err = errors.Join(decode(env, &r.Env), decode(defaults, &r.Defaults), decode(egress, &r.Egress))
	return r, err
}

// InsertSnapshot implements sandbox.Store.
func (s *SnapshotRecords) InsertSnapshot(ctx context.Context, r sandbox.SnapshotRecord) error {
	defer s.announce()
	err := s.durable.transact(ctx, statement{`DELETE FROM snapshots WHERE id = ?`, []any{r.Replaces}}, statement{`INSERT INTO snapshots (` + snapshotColumns + `) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`, []any{
		r.ID, r.Project, r.Name, r.SandboxID, r.Template, r.Isolation, encode(r.Env),
		r.CPUs, r.MemoryMiB, r.DiskMiB, r.MaxProcesses, r.HasMemory, r.Bytes, toMicros(r.CreatedAt), r.Image, encode(r.Defaults), encode(r.Egress),
	}})
	if isDuplicate(err, "snapshots.name") {
		return &errdefs.Error{Code: errdefs.Conflict, Field: "name", Message: "name: the project has a snapshot of this name already"}
	}
	return err
}

// DeleteSnapshot implements sandbox.Store.
func (s *SnapshotRecords) DeleteSnapshot(ctx context.Context, id string) error {
	defer s.announce()
	_, err := s.durable.exec(ctx, `DELETE FROM snapshots WHERE id = ?`, id)
	return err
}

// Snapshot implements sandbox.Store.
func (s *SnapshotRecords) Snapshot(ctx context.Context, project, id string) (sandbox.SnapshotRecord, error) {
	found, err := selectAll(ctx, s.readers, scanSnapshot,
		s.selectSnapshots()+`WHERE project = ?1 AND (id = ?2 OR (name = ?2 AND name != ''))`, project, id)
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
	before, _ := strconv.ParseInt(cmp.Or(q.After, strconv.Itoa(math.MaxInt)), 10, 64) // What is no cursor finds none.
	return selectAll(ctx, s.readers, scanSnapshot, s.selectSnapshots()+`
		WHERE project = ?1 AND ?4 IN ('', sandbox_id) AND seq < ?2 ORDER BY seq DESC LIMIT ?3`,
		q.Project, before, q.Limit, q.Source)
}

// SnapshotsInUse implements sandbox.Store.
func (s *SnapshotRecords) SnapshotsInUse(ctx context.Context, project string) ([]string, error) {
	if project == "" {
		return selectAll(ctx, s.readers, scanOne[string], s.snapshotsInUse(`true`, `node = ?1`), s.node())
	}
	return selectAll(ctx, s.readers, scanOne[string], s.snapshotsInUse(`project = ?1`, `project = ?1`), project)
}

// snapshotsInUse takes a condition on the named ones, and one on the sandboxes.
func (s *core) snapshotsInUse(named, sandboxes string) string {
	return `SELECT id FROM snapshots WHERE ` + named + `
		UNION SELECT snapshot FROM sandboxes WHERE ` + sandboxes + ` AND snapshot != ''
		UNION SELECT point.value ->> 'snapshot' FROM sandboxes, ` + s.elementsOf(`lineage`) + ` AS point WHERE ` + sandboxes + ` AND lineage != ''
		UNION SELECT steps.snapshot FROM steps JOIN sandboxes ON id = sandbox_id WHERE ` + sandboxes + ` AND steps.snapshot != ''`
}

// elementsOf returns a table with the column value, for a column that has a list in JSON or is empty.
func (s *core) elementsOf(column string) string {
	return s.pick(`json_each(`+column+`)`, `json_array_elements(nullif(`+column+`, '')::json)`)
}
