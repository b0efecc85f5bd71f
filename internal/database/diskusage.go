package database

import (
	"context"
	"fmt"
	"os"

	"ramet/internal/image/imagecache"
)

// In this file, an empty project stands for all projects.

// AllImages returns the records of the images that a project has pulled.
func (s *ImageStore) AllImages(ctx context.Context, project string) ([]imagecache.Record, error) {
	const query = `SELECT record FROM images WHERE project = @project OR @project = ''`
	return selectAll(ctx, s.bulk, recordColumn[imagecache.Record], query, params{"project": project})
}

// ArtifactIDs returns those of a project's artifacts.
func (s *ArtifactStore) ArtifactIDs(ctx context.Context, project string) ([]string, error) {
	const query = `SELECT id FROM artifacts WHERE project = @project OR @project = ''`
	return selectValues[string](ctx, s.bulk, query, params{"project": project})
}

// SnapshotOwners returns, for each snapshot that a project's records name, the id of one sandbox that needs it. A named snapshot is its own owner.
func (s *SnapshotRecords) SnapshotOwners(ctx context.Context, project string) (map[string]string, error) {
	type ownership struct{ snapshot, owner string }
	resultColumns := func(o *ownership) columns { return columns{"snapshot": &o.snapshot, "owner": &o.owner} }
	const ofProject = `(project = @project OR @project = '')`
	forkPoints := fmt.Sprintf(s.dialect.fragments().jsonElements, "lineage")
	query := `SELECT id AS snapshot, id AS owner FROM snapshots WHERE ` + ofProject + `
		UNION ALL SELECT snapshot, id FROM sandboxes WHERE ` + ofProject + ` AND snapshot != ''
		UNION ALL SELECT point.value ->> 'snapshot', sandboxes.id FROM sandboxes, ` + forkPoints + ` AS point WHERE ` + ofProject + ` AND lineage != ''
		UNION ALL SELECT steps.snapshot, id FROM steps JOIN sandboxes ON id = sandbox_id WHERE ` + ofProject + ` AND steps.snapshot != ''`
	found, err := selectAll(ctx, s.bulk, resultColumns, query, params{"project": project})
	owners := make(map[string]string)
	for _, o := range found {
		if owners[o.snapshot] != o.snapshot {
			owners[o.snapshot] = o.owner
		}
	}
	return owners, err
}

// LogBytes returns how much of this host's disk the logs of builds, the flow logs, the events and the audit log take.
func (db *DB) LogBytes(ctx context.Context) (int64, error) {
	if db.file == "" {
		return 0, nil
	}
	const query = `SELECT coalesce(sum(pgsize), 0) FROM dbstat WHERE aggregate = true AND name IN (
		SELECT name FROM sqlite_schema WHERE tbl_name IN ('builds', 'build_logs', 'traffic', 'events', 'audit'))`
	return selectValue[int64](ctx, db.bulk, query, nil)
}

// BuildLogBytes returns how much of this host's disk the logs of one project's builds take.
func (db *DB) BuildLogBytes(ctx context.Context, project string) (int64, error) {
	if db.file == "" {
		return 0, nil
	}
	const query = `SELECT coalesce(sum(octet_length(text)), 0) FROM builds JOIN build_logs USING (id) WHERE project = @project`
	return selectValue[int64](ctx, db.bulk, query, params{"project": project})
}

// LongWALBytes returns the size of SQLite's write-ahead log, or zero if ordinary use would soon make the log that long again.
func (db *DB) LongWALBytes() int64 {
	const ordinaryBytes = 4 << 20
	info, err := os.Stat(db.file + "-wal")
	if db.file == "" || err != nil || info.Size() <= ordinaryBytes {
		return 0
	}
	return info.Size()
}

// TruncateWAL empties SQLite's write-ahead log, unless a reader holds it. All writes wait meanwhile, so it gives up soon.
func (db *DB) TruncateWAL(ctx context.Context) error {
	impatient := connectSQLite(db.file, 1, "busy_timeout(100)", "synchronous(FULL)").db
	defer impatient.Close()
	_, err := impatient.ExecContext(ctx, "PRAGMA wal_checkpoint(PASSIVE); PRAGMA wal_checkpoint(TRUNCATE)")
	return err
}
