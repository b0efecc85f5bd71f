package database

import (
	"context"
	"database/sql"
	"slices"
	"time"

	"ramet/internal/storage/archive"
	"ramet/internal/storage/chunkstore"
)

// PutArchiveKeys implements coldstore.Store.
func (s *chunkKeys) PutArchiveKeys(ctx context.Context, keys ...chunkstore.KeyRecord) error {
	var all []statement
	for _, key := range keys {
		all = append(all, statement{`INSERT INTO archive_keys VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET wrapped = excluded.wrapped, retired = excluded.retired`, []any{key.ID, key.Project, key.Wrapped, key.Retired}})
	}
	return s.durable.transact(ctx, all...)
}

// ArchiveKeys implements coldstore.Store.
func (s *chunkKeys) ArchiveKeys(ctx context.Context) ([]chunkstore.KeyRecord, error) {
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (k chunkstore.KeyRecord, err error) {
		err = rows.Scan(&k.ID, &k.Project, &k.Wrapped, &k.Retired)
		return k, err
	}, `SELECT id, project, wrapped, retired FROM archive_keys WHERE NOT retired OR id IN (SELECT key_id FROM `+s.pick(`archived`, `bundles`)+`)`)
}

// PutArchived implements coldstore.Store.
func (s *ArchiveStore) PutArchived(ctx context.Context, e archive.Entry) error {
	defer s.announce()
	_, err := s.durable.exec(ctx, `INSERT INTO archived VALUES (?, ?, ?, ?, ?)
		ON CONFLICT DO UPDATE SET key_id = excluded.key_id, bytes = excluded.bytes, contents = excluded.contents`, e.Snapshot, e.Project, e.KeyID, e.Bytes, e.Contents)
	return err
}

// DeleteArchived implements coldstore.Store.
func (s *ArchiveStore) DeleteArchived(ctx context.Context, snapshot string) error {
	_, err := s.durable.exec(ctx, `DELETE FROM archived WHERE snapshot = ?`, snapshot)
	return err
}

func (s *core) selectArchived(ctx context.Context, rest string, args ...any) ([]archive.Entry, error) {
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (e archive.Entry, err error) {
		err = rows.Scan(&e.Snapshot, &e.Project, &e.KeyID, &e.Bytes, &e.Contents)
		return e, err
	}, `SELECT snapshot, project, key_id, bytes, `+rest, args...)
}

// Archived implements coldstore.Store.
func (s *ArchiveStore) Archived(ctx context.Context, snapshot string) (archive.Entry, error) {
	found, err := s.selectArchived(ctx, `contents FROM archived WHERE snapshot = ?`, snapshot)
	return append(found, archive.Entry{})[0], err
}

// AllArchived implements coldstore.Store.
func (s *ArchiveStore) AllArchived(ctx context.Context) ([]archive.Entry, error) {
	return s.selectArchived(ctx, `NULL FROM archived`)
}

// SnapshotsAtRest implements coldstore.Store.
func (s *ArchiveStore) SnapshotsAtRest(ctx context.Context, pausedBefore time.Time, sandboxID string) ([]archive.Entry, error) {
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (e archive.Entry, err error) {
		err = rows.Scan(&e.Snapshot, &e.Project)
		return e, err
	}, `WITH needs (snapshot, id) AS (
			SELECT snapshot, id FROM sandboxes WHERE snapshot != ''
			UNION ALL SELECT point.value ->> 'snapshot', sandboxes.id FROM sandboxes, json_each(lineage) AS point WHERE lineage != ''
			UNION ALL SELECT snapshot, sandbox_id FROM steps),
		resting (snapshot, project) AS (
			SELECT needs.snapshot, project FROM needs JOIN sandboxes USING (id) WHERE needs.snapshot NOT IN (SELECT id FROM snapshots)
				GROUP BY needs.snapshot HAVING min(state = 'paused' AND paused_at <= ?1) AND max(?2 IN ('', id))
			UNION ALL SELECT id, project FROM snapshots WHERE ?2 = '')
		SELECT * FROM resting WHERE snapshot != '' AND snapshot NOT IN (SELECT snapshot FROM archived)`, toMicros(pausedBefore), sandboxID)
}

// PutObjects implements coldstore.Store.
func (s *ArchiveStore) PutObjects(ctx context.Context, objects ...archive.Object) error {
	for some := range slices.Chunk(objects, 100) {
		var all []statement
		for _, o := range some {
			all = append(all, statement{`INSERT OR REPLACE INTO archive_objects VALUES (?, ?, ?)`, []any{o.Name, o.Bytes, toMicros(o.UnusedSince)}})
		}
		if err := s.quick.transact(ctx, all...); err != nil {
			return err
		}
	}
	return nil
}

// DeleteObject implements coldstore.Store.
func (s *ArchiveStore) DeleteObject(ctx context.Context, name string) error {
	_, err := s.quick.exec(ctx, `DELETE FROM archive_objects WHERE name = ?`, name)
	return err
}

// Objects implements coldstore.Store.
func (s *ArchiveStore) Objects(ctx context.Context, after string, limit int) ([]archive.Object, error) {
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (o archive.Object, err error) {
		err = rows.Scan(&o.Name, &o.Bytes, micros{&o.UnusedSince})
		return o, err
	}, `SELECT name, bytes, unused_since FROM archive_objects WHERE name > ? ORDER BY name LIMIT ?`, after, limit)
}

// ArchiveTotals implements coldstore.Store.
func (s *ArchiveStore) ArchiveTotals(ctx context.Context) (archive.Totals, error) {
	found, err := selectAll(ctx, s.readers, func(rows *sql.Rows) (t archive.Totals, err error) {
		err = rows.Scan(&t.Snapshots, &t.UnderOldKeys, &t.Objects, &t.Bytes)
		return t, err
	}, s.pick(`SELECT (SELECT count(*) FROM archived), (SELECT count(*) FROM archived JOIN archive_keys ON id = key_id WHERE retired), count(*), coalesce(sum(bytes), 0) FROM archive_objects`,
		`SELECT (SELECT count(*) FROM bundles WHERE name LIKE 'snapshots/%'), 0, count(*), coalesce(sum(bytes), 0) FROM objects`))
	return append(found, archive.Totals{})[0], err
}
