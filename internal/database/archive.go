package database

import (
	"context"
	"slices"
	"time"

	"ramet/internal/storage/archive"
	"ramet/internal/storage/chunkstore"
)

// ArchiveStore stores the index of a single server's archive. Of a fleet it has only the keys and the totals.
type ArchiveStore struct {
	*core
	chunkKeys
}

// chunkKeys stores the wrapped keys that encrypt the chunks in an archive, an image store or a fleet's bucket.
type chunkKeys struct {
	db *core
	// table has the keys, and the rows of encryptedTable name them.
	table, encryptedTable string
}

func archiveKeys(db *core) chunkKeys {
	return chunkKeys{db: db, table: "archive_keys", encryptedTable: db.dialect.fragments().encryptedTable}
}

func chunkKeyColumns(k *chunkstore.KeyRecord) columns {
	return columns{"id": &k.ID, "project": &k.Project, "wrapped": &k.Wrapped, "retired": &k.Retired}
}

// PutArchiveKeys implements chunkstore.KeyStore.
func (s chunkKeys) PutArchiveKeys(ctx context.Context, keys ...chunkstore.KeyRecord) error {
	query := insertInto(s.table, chunkKeyColumns) + ` ON CONFLICT (id) DO UPDATE SET wrapped = excluded.wrapped, retired = excluded.retired`
	var statements []statement
	for _, key := range keys {
		statements = append(statements, newStatement(query, chunkKeyColumns(&key)))
	}
	return s.db.durable.transact(ctx, statements...)
}

// ArchiveKeys implements chunkstore.KeyStore.
func (s chunkKeys) ArchiveKeys(ctx context.Context) ([]chunkstore.KeyRecord, error) {
	query := `SELECT ` + columnList(chunkKeyColumns) + ` FROM ` + s.table + `
		WHERE NOT retired OR id IN (SELECT key_id FROM ` + s.encryptedTable + `)`
	return selectAll(ctx, s.db.readers, chunkKeyColumns, query, nil)
}

func archivedColumns(e *archive.Entry) columns {
	return columns{
		"snapshot": &e.Snapshot,
		"project":  &e.Project,
		"key_id":   &e.KeyID,
		"bytes":    &e.Bytes,
		"contents": &e.Contents,
	}
}

var selectArchived = `SELECT ` + columnList(archivedColumns) + ` FROM archived`

// PutArchived implements archive.Store.
func (s *ArchiveStore) PutArchived(ctx context.Context, e archive.Entry) error {
	defer s.newEvents.raise()
	query := insertInto("archived", archivedColumns) + ` ON CONFLICT DO UPDATE SET key_id = excluded.key_id, bytes = excluded.bytes, contents = excluded.contents`
	return s.durable.exec(ctx, query, archivedColumns(&e))
}

// DeleteArchived implements archive.Store.
func (s *ArchiveStore) DeleteArchived(ctx context.Context, snapshot string) error {
	return s.durable.exec(ctx, `DELETE FROM archived WHERE snapshot = @snapshot`, params{"snapshot": snapshot})
}

// Archived implements archive.Store.
func (s *ArchiveStore) Archived(ctx context.Context, snapshot string) (archive.Entry, error) {
	return selectFirst(ctx, s.readers, archivedColumns, selectArchived+` WHERE snapshot = @snapshot`, params{"snapshot": snapshot})
}

// AllArchived implements archive.Store.
func (s *ArchiveStore) AllArchived(ctx context.Context) ([]archive.Entry, error) {
	return selectAll(ctx, s.readers, archivedColumns, `SELECT snapshot, project, key_id, bytes FROM archived`, nil)
}

// SnapshotsAtRest implements archive.Store.
func (s *ArchiveStore) SnapshotsAtRest(ctx context.Context, pausedBefore time.Time, sandboxID string) ([]archive.Entry, error) {
	// A snapshot without a name is at rest once every sandbox that needs it has been paused for long enough.
	const query = `WITH needs (snapshot, id) AS (
			SELECT snapshot, id FROM sandboxes WHERE snapshot != ''
			UNION ALL SELECT point.value ->> 'snapshot', sandboxes.id FROM sandboxes, json_each(lineage) AS point WHERE lineage != ''
			UNION ALL SELECT snapshot, sandbox_id FROM steps),
		resting (snapshot, project) AS (
			SELECT needs.snapshot, project FROM needs JOIN sandboxes USING (id) WHERE needs.snapshot NOT IN (SELECT id FROM snapshots)
				GROUP BY needs.snapshot HAVING min(state = 'paused' AND paused_at <= @paused_before) AND max(@sandbox_id IN ('', id))
			UNION ALL SELECT id, project FROM snapshots WHERE @sandbox_id = '')
		SELECT * FROM resting WHERE snapshot != '' AND snapshot NOT IN (SELECT snapshot FROM archived)`
	return selectAll(ctx, s.readers, archivedColumns, query, params{"paused_before": toMicros(pausedBefore), "sandbox_id": sandboxID})
}

func archiveObjectColumns(o *archive.Object) columns {
	return columns{"name": &o.Name, "bytes": &o.Bytes, "unused_since": micros{&o.UnusedSince}}
}

// PutObjects implements archive.Store.
func (s *ArchiveStore) PutObjects(ctx context.Context, objects ...archive.Object) error {
	const query = `INSERT OR REPLACE INTO archive_objects (name, bytes, unused_since) VALUES (@name, @bytes, @unused_since)`
	for batch := range slices.Chunk(objects, 100) {
		var statements []statement
		for _, object := range batch {
			statements = append(statements, newStatement(query, archiveObjectColumns(&object)))
		}
		if err := s.quick.transact(ctx, statements...); err != nil {
			return err
		}
	}
	return nil
}

// DeleteObject implements archive.Store.
func (s *ArchiveStore) DeleteObject(ctx context.Context, name string) error {
	return s.quick.exec(ctx, `DELETE FROM archive_objects WHERE name = @name`, params{"name": name})
}

// Objects implements archive.Store.
func (s *ArchiveStore) Objects(ctx context.Context, after string, limit int) ([]archive.Object, error) {
	const query = `SELECT name, bytes, unused_since FROM archive_objects WHERE name > @after ORDER BY name LIMIT @limit`
	return selectAll(ctx, s.readers, archiveObjectColumns, query, params{"after": after, "limit": limit})
}

// ArchiveTotals implements archive.Store.
func (s *ArchiveStore) ArchiveTotals(ctx context.Context) (archive.Totals, error) {
	resultColumns := func(t *archive.Totals) columns {
		return columns{"snapshots": &t.Snapshots, "under_old_keys": &t.UnderOldKeys, "objects": &t.Objects, "bytes": &t.Bytes}
	}
	return selectFirst(ctx, s.readers, resultColumns, s.dialect.fragments().archiveTotals, nil)
}
