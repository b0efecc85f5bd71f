package database

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"ramet/internal/storage/sharedstore"
)

// ReserveObject implements depot.Store.
func (s *SharedStore) ReserveObject(ctx context.Context, content, proposed string) (name string, bytes int64, err error) {
	_, err = selectAll(ctx, s.quick, func(rows *sql.Rows) (none struct{}, _ error) { return none, rows.Scan(&name, &bytes) },
		`INSERT INTO objects (content, name, used_at) VALUES (?, ?, now_us()) ON CONFLICT (content) DO UPDATE SET used_at = now_us() RETURNING name, bytes`, content, proposed)
	return name, bytes, err
}

// PutManifest implements depot.Store.
func (s *SharedStore) PutManifest(ctx context.Context, b sharedstore.Manifest, objects map[string]int64) error {
	names, sizes := make([]string, 0, len(objects)), make([]int64, 0, len(objects))
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		names, sizes = append(names, name), append(sizes, objects[name])
	}
	const perObject = time.Millisecond
	patient := &database{DB: s.durable.DB, timeout: statementTimeout + time.Duration(len(names))*perObject}
	_, err := patient.exec(ctx, `WITH made AS (INSERT INTO bundles (name, key_id, bytes, contents, details) VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO NOTHING RETURNING name),
		needed AS (INSERT INTO bundle_needs SELECT DISTINCT name, unnest(?6::text[]) FROM made),
		whole AS (UPDATE objects SET bytes = sized.bytes FROM unnest(?7::text[], ?8::bigint[]) AS sized (name, bytes) WHERE objects.name = sized.name AND objects.bytes = 0)
		INSERT INTO bundle_objects SELECT name, unnest(?7::text[]) FROM made`, b.Name, b.KeyID, b.Bytes, b.Contents, encode(b.Details), b.Needs, names, sizes)
	if refusal, is := errors.AsType[*pgconn.PgError](err); is && refusal.Code == "23503" { // a reference to nothing
		return sharedstore.ErrCollected
	}
	return err
}

// Manifest implements depot.Store.
func (s *SharedStore) Manifest(ctx context.Context, name string, withContents bool) (sharedstore.Manifest, error) {
	found, err := selectAll(ctx, s.readers, func(rows *sql.Rows) (b sharedstore.Manifest, err error) {
		var details, needs []byte
		err = rows.Scan(&b.Name, &b.KeyID, &b.Bytes, &b.Contents, &details, &needs)
		return b, errors.Join(err, decode(details, &b.Details), decode(needs, &b.Needs))
	}, `SELECT name, key_id, bytes, CASE WHEN ? THEN contents END, details, (SELECT json_agg(needs ORDER BY needs) FROM bundle_needs WHERE bundle = name) FROM bundles WHERE name = ?`, withContents, name)
	return append(found, sharedstore.Manifest{})[0], err
}

// HoldManifests implements depot.Store.
func (s *SharedStore) HoldManifests(ctx context.Context, names []string) ([]string, error) {
	return selectAll(ctx, s.quick, scanOne[string], `WITH held AS (UPDATE bundles SET unused_since = 0 WHERE name = ANY (?1) AND unused_since != 0 RETURNING name)
		SELECT name FROM held UNION SELECT name FROM bundles WHERE name = ANY (?1) AND unused_since = 0`, names)
}

// FindManifests implements depot.Store.
func (s *SharedStore) FindManifests(ctx context.Context, names []string) ([]string, error) {
	return selectAll(ctx, s.readers, scanOne[string], `SELECT name FROM bundles WHERE name = ANY (?)`, names)
}

// ManifestBytes implements depot.Store.
func (s *SharedStore) ManifestBytes(ctx context.Context, names []string) (int64, error) {
	return selectOne[int64](ctx, s.readers, `SELECT coalesce(sum(bytes), 0) FROM objects WHERE name IN (SELECT object FROM bundle_objects WHERE bundle = ANY (?))`, names)
}

// NewestFormat implements depot.Store.
func (s *SharedStore) NewestFormat(ctx context.Context, names []string) (int, error) {
	return selectOne[int](ctx, s.readers, `SELECT coalesce(max((details::json ->> 'format')::int), 0) FROM bundles WHERE name = ANY (?)`, names)
}

// CollectManifests implements depot.Store.
func (s *SharedStore) CollectManifests(ctx context.Context, grace time.Duration) error {
	const before = `now_us() - ?::bigint`
	for _, each := range []statement{
		{`WITH used (name) AS (
				SELECT 'snapshots/' || id FROM (` + s.snapshotsInUse(`true`, `true`) + `) AS in_use
				UNION SELECT 'images/' || (record::json ->> 'image') FROM (SELECT record FROM templates UNION ALL SELECT record FROM images) AS named
				UNION SELECT 'artifacts/' || id FROM artifacts UNION SELECT needs FROM bundle_needs)
			UPDATE bundles SET unused_since = CASE unused_since WHEN 0 THEN now_us() ELSE 0 END
			WHERE name IN (SELECT bundles.name FROM bundles LEFT JOIN used ON used.name = bundles.name WHERE (unused_since = 0) = (used.name IS NULL))`, nil},
		{`DELETE FROM bundles WHERE unused_since BETWEEN 1 AND ` + before + ` AND NOT EXISTS (SELECT FROM bundle_needs WHERE needs = name)`, []any{grace.Microseconds()}},
		{`WITH unused AS (DELETE FROM objects WHERE used_at < ` + before + ` AND (bytes > 0 OR used_at < now_us() - 24 * 3600e6) -- It may be of a long upload.
				AND NOT EXISTS (SELECT FROM bundle_objects WHERE object = name) RETURNING name)
			INSERT INTO garbage SELECT name FROM unused`, []any{grace.Microseconds()}},
	} {
		if err := s.shared.slow.transact(ctx, each); err != nil {
			return err
		}
	}
	return nil
}

// Garbage implements depot.Store.
func (s *SharedStore) Garbage(ctx context.Context, removed []string) ([]string, error) {
	if _, err := s.quick.exec(ctx, `DELETE FROM garbage WHERE name = ANY (?)`, removed); err != nil {
		return nil, err
	}
	return selectAll(ctx, s.readers, scanOne[string], `SELECT name FROM garbage LIMIT 1000`)
}

// SomeObjects implements depot.Store.
func (s *SharedStore) SomeObjects(ctx context.Context) ([]string, error) {
	return selectAll(ctx, s.readers, scanOne[string], `SELECT object FROM bundle_objects LIMIT 3`)
}
