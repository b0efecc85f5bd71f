package database

import (
	"context"
	"maps"
	"slices"
	"time"

	"ramet/internal/storage/sharedstore"
)

// SharedStore stores the index of a fleet's bucket: the chunk manifests, which are in the table bundles, and the objects that they list.
type SharedStore struct {
	*core
	chunkKeys
	snapshots *SnapshotRecords
}

// SnapshotsInUse implements sharedstore.Store.
func (s *SharedStore) SnapshotsInUse(ctx context.Context, project string) ([]string, error) {
	return s.snapshots.SnapshotsInUse(ctx, project)
}

type reservedObject struct {
	name  string
	bytes int64
}

func reservedColumns(o *reservedObject) columns { return columns{"name": &o.name, "bytes": &o.bytes} }

// ReserveObject implements sharedstore.Store.
func (s *SharedStore) ReserveObject(ctx context.Context, content, proposed string) (name string, bytes int64, err error) {
	const query = `INSERT INTO objects (content, name, used_at) VALUES (@content, @proposed, now_us())
		ON CONFLICT (content) DO UPDATE SET used_at = now_us() RETURNING name, bytes`
	reserved, err := selectFirst(ctx, s.quick, reservedColumns, query, params{"content": content, "proposed": proposed})
	return reserved.name, reserved.bytes, err
}

func manifestColumns(b *sharedstore.Manifest) columns {
	return columns{
		"name":     &b.Name,
		"key_id":   &b.KeyID,
		"bytes":    &b.Bytes,
		"contents": &b.Contents,
		"details":  asJSON(&b.Details),
	}
}

func manifestAndNeedsColumns(b *sharedstore.Manifest) columns {
	return manifestColumns(b).with(columns{"needs": asJSON(&b.Needs)})
}

// PutManifest implements sharedstore.Store.
func (s *SharedStore) PutManifest(ctx context.Context, b sharedstore.Manifest, objects map[string]int64) error {
	names := slices.Sorted(maps.Keys(objects))
	sizes := make([]int64, len(names))
	for i, name := range names {
		sizes[i] = objects[name]
	}
	const query = `WITH made AS (
			INSERT INTO bundles (name, key_id, bytes, contents, details) VALUES (@name, @key_id, @bytes, @contents, @details)
			ON CONFLICT DO NOTHING RETURNING name),
		needed AS (INSERT INTO bundle_needs SELECT DISTINCT name, unnest(@needs::text[]) FROM made),
		sized (name, bytes) AS (SELECT * FROM unnest(@objects::text[], @sizes::bigint[])),
		whole AS (UPDATE objects SET bytes = sized.bytes FROM sized WHERE objects.name = sized.name AND objects.bytes = 0)
		INSERT INTO bundle_objects SELECT made.name, sized.name FROM made, sized`
	values := manifestColumns(&b).with(params{"needs": b.Needs, "objects": names, "sizes": sizes})

	const perObject = time.Millisecond
	timeout := statementTimeout + time.Duration(len(names))*perObject
	err := s.durable.withTimeout(timeout).exec(ctx, query, values)
	if postgresCode(err) == codeForeignKeyViolation {
		return sharedstore.ErrCollected
	}
	return err
}

// Manifest implements sharedstore.Store.
func (s *SharedStore) Manifest(ctx context.Context, name string, withContents bool) (sharedstore.Manifest, error) {
	const query = `SELECT name, key_id, bytes, details, CASE WHEN @with_contents THEN contents END AS contents,
			(SELECT json_agg(needs ORDER BY needs) FROM bundle_needs WHERE bundle = name) AS needs
		FROM bundles WHERE name = @name`
	return selectFirst(ctx, s.readers, manifestAndNeedsColumns, query, params{"name": name, "with_contents": withContents})
}

// SetDetails implements sharedstore.Store.
func (s *SharedStore) SetDetails(ctx context.Context, name string, details sharedstore.Details) error {
	return s.quick.exec(ctx, `UPDATE bundles SET details = @details WHERE name = @name`, params{"name": name, "details": asJSON(&details)})
}

// HoldManifests implements sharedstore.Store.
func (s *SharedStore) HoldManifests(ctx context.Context, names []string) ([]string, error) {
	const query = `WITH held AS (UPDATE bundles SET unused_since = 0 WHERE name = ANY (@names) AND unused_since != 0 RETURNING name)
		SELECT name FROM held UNION SELECT name FROM bundles WHERE name = ANY (@names) AND unused_since = 0`
	return selectValues[string](ctx, s.quick, query, params{"names": names})
}

// FindManifests implements sharedstore.Store.
func (s *SharedStore) FindManifests(ctx context.Context, names []string) ([]string, error) {
	return selectValues[string](ctx, s.readers, `SELECT name FROM bundles WHERE name = ANY (@names)`, params{"names": names})
}

// ManifestBytes implements sharedstore.Store.
func (s *SharedStore) ManifestBytes(ctx context.Context, names []string) (int64, error) {
	const query = `SELECT coalesce(sum(bytes), 0) FROM objects WHERE name IN (SELECT object FROM bundle_objects WHERE bundle = ANY (@names))`
	return selectValue[int64](ctx, s.readers, query, params{"names": names})
}

// NewestFormat implements sharedstore.Store.
func (s *SharedStore) NewestFormat(ctx context.Context, names []string) (int, error) {
	const query = `SELECT coalesce(max((details::json ->> 'format')::int), 0) FROM bundles WHERE name = ANY (@names)`
	return selectValue[int](ctx, s.readers, query, params{"names": names})
}

// CollectManifests implements sharedstore.Store. Each of its three steps commits by itself.
func (s *SharedStore) CollectManifests(ctx context.Context, grace time.Duration) error {
	// This starts the grace period of the manifests that have become unused, and ends it for those that are used again.
	markUnused := `WITH used (name) AS (
			SELECT 'snapshots/' || id FROM (` + s.snapshots.inUseQuery(`true`, `true`) + `) AS in_use
			UNION SELECT 'images/' || (record::json ->> 'image') FROM (SELECT record FROM templates UNION ALL SELECT record FROM images) AS named
			UNION SELECT 'artifacts/' || id FROM artifacts
			UNION SELECT needs FROM bundle_needs)
		UPDATE bundles SET unused_since = CASE unused_since WHEN 0 THEN now_us() ELSE 0 END
		WHERE name IN (SELECT bundles.name FROM bundles LEFT JOIN used ON used.name = bundles.name WHERE (unused_since = 0) = (used.name IS NULL))`
	const deleteManifests = `DELETE FROM bundles WHERE unused_since BETWEEN 1 AND now_us() - @grace::bigint
		AND NOT EXISTS (SELECT FROM bundle_needs WHERE needs = name)`
	// An object without a size gets a day, since it may belong to a long upload.
	const discardObjects = `WITH unused AS (
			DELETE FROM objects WHERE used_at < now_us() - @grace::bigint AND (bytes > 0 OR used_at < now_us() - 24 * 3600e6)
			AND NOT EXISTS (SELECT FROM bundle_objects WHERE object = name) RETURNING name)
		INSERT INTO garbage SELECT name FROM unused`
	for _, query := range []string{markUnused, deleteManifests, discardObjects} {
		if err := s.bulk.exec(ctx, query, params{"grace": grace.Microseconds()}); err != nil {
			return err
		}
	}
	return nil
}

// RestartGrace starts the grace period of all that is in the bucket anew. A newer database may need what this one takes for unused.
func (s *SharedStore) RestartGrace(ctx context.Context) error {
	return s.bulk.transact(ctx,
		newStatement(`UPDATE bundles SET unused_since = 0 WHERE unused_since != 0`, nil),
		newStatement(`UPDATE objects SET used_at = now_us() WHERE NOT EXISTS (SELECT FROM bundle_objects WHERE object = name)`, nil),
	)
}

// Garbage implements sharedstore.Store.
func (s *SharedStore) Garbage(ctx context.Context, removed []string) ([]string, error) {
	if err := s.quick.exec(ctx, `DELETE FROM garbage WHERE name = ANY (@removed)`, params{"removed": removed}); err != nil {
		return nil, err
	}
	return selectValues[string](ctx, s.readers, `SELECT name FROM garbage LIMIT 1000`, nil)
}

// SomeObjects implements sharedstore.Store.
func (s *SharedStore) SomeObjects(ctx context.Context) ([]string, error) {
	return selectValues[string](ctx, s.readers, `SELECT object FROM bundle_objects LIMIT 3`, nil)
}
