package database

import (
	"context"
	"errors"
	"slices"
	"time"

	"ramet/internal/storage/sharedstore"
)

// ImageStoreIndex stores the index of a single server's image store: the chunk manifests, and the objects that they list.
// SQLite has one writer, so work on whole tables reads first, and then writes a few rows at a time.
type ImageStoreIndex struct {
	*core
	chunkKeys
}

// ImageStoreBinding says which object store the index describes. It is zero if the server has never had one.
type ImageStoreBinding struct {
	Location string
	// KeyCheck is derived from the key that opens the projects' keys.
	KeyCheck string
}

func bindingColumns(b *ImageStoreBinding) columns {
	return columns{"location": &b.Location, "key_check": &b.KeyCheck}
}

// Binding returns what Bind was last given.
func (s *ImageStoreIndex) Binding(ctx context.Context) (ImageStoreBinding, error) {
	return selectFirst(ctx, s.readers, bindingColumns, `SELECT location, key_check FROM image_store`, nil)
}

// Bind records where the objects are from now on.
func (s *ImageStoreIndex) Bind(ctx context.Context, binding ImageStoreBinding) error {
	const query = `INSERT OR REPLACE INTO image_store (id, location, key_check) VALUES (1, @location, @key_check)`
	return s.durable.exec(ctx, query, bindingColumns(&binding))
}

// Forget empties the index, and leaves the objects where they are. The projects' keys stay.
func (s *ImageStoreIndex) Forget(ctx context.Context) error {
	return s.durable.transact(ctx, forgetImageStore()...)
}

func forgetImageStore() []statement {
	var statements []statement
	for _, suffix := range []string{"_chunks", "_needs", "_manifests", "_objects", "_garbage", ""} {
		statements = append(statements, newStatement(`DELETE FROM image_store`+suffix, nil))
	}
	return statements
}

// ReserveObject implements sharedstore.Records.
func (s *ImageStoreIndex) ReserveObject(ctx context.Context, content, proposed string) (name string, bytes int64, err error) {
	const query = `INSERT INTO image_store_objects (content, name, used_at) VALUES (@content, @proposed, @now)
		ON CONFLICT (content) DO UPDATE SET used_at = excluded.used_at RETURNING name, bytes`
	values := params{"content": content, "proposed": proposed, "now": toMicros(time.Now())}
	reserved, err := selectFirst(ctx, s.quick, reservedColumns, query, values)
	return reserved.name, reserved.bytes, err
}

var errManifestExists = errors.New("a manifest has the name already")

// PutManifest implements sharedstore.Records.
func (s *ImageStoreIndex) PutManifest(ctx context.Context, manifest sharedstore.Manifest, objects map[string]int64) error {
	needs := slices.Compact(slices.Sorted(slices.Values(manifest.Needs)))
	values := manifestColumns(&manifest).with(params{
		"needs":        asJSON(&needs),
		"need_count":   len(needs),
		"objects":      asJSON(&objects),
		"object_count": len(objects),
	})
	// For an empty list or map, json_each gives one row whose key is null, which joins with nothing.
	const insert = `INSERT INTO image_store_manifests (name, key_id, bytes, details, contents)
		VALUES (@name, @key_id, @bytes, @details, coalesce(@contents, x'')) ON CONFLICT DO NOTHING`
	const id = `(SELECT id FROM image_store_manifests WHERE name = @name)`
	const addNeeds = `INSERT INTO image_store_needs
		SELECT ` + id + `, needed.id FROM json_each(@needs) AS listed JOIN image_store_manifests AS needed ON needed.name = listed.value`
	const addChunks = `INSERT INTO image_store_chunks
		SELECT ` + id + `, object.id FROM json_each(@objects) AS listed JOIN image_store_objects AS object ON object.name = listed.key`
	const markWhole = `UPDATE image_store_objects SET bytes = listed.value FROM json_each(@objects) AS listed WHERE name = listed.key AND bytes = 0`
	const checkCounts = `UPDATE image_store_manifests AS made SET unused_since = 0 WHERE name = @name
		AND (SELECT count(*) FROM image_store_needs WHERE manifest = made.id) = @need_count
		AND (SELECT count(*) FROM image_store_chunks WHERE manifest = made.id) = @object_count`
	err := s.durable.transact(ctx,
		statement{query: insert, params: values, ifUnchanged: errManifestExists},
		newStatement(addNeeds, values),
		newStatement(addChunks, values),
		newStatement(markWhole, values),
		statement{query: checkCounts, params: values, ifUnchanged: sharedstore.ErrCollected},
	)
	if errors.Is(err, errManifestExists) {
		return nil
	}
	return err
}

// Manifest implements sharedstore.Records.
func (s *ImageStoreIndex) Manifest(ctx context.Context, name string, withContents bool) (sharedstore.Manifest, error) {
	const query = `SELECT name, key_id, bytes, details, CASE WHEN @with_contents THEN contents END AS contents,
			(SELECT nullif(json_group_array(needed.name ORDER BY needed.name), '[]')
				FROM image_store_needs JOIN image_store_manifests AS needed ON needed.id = needs WHERE manifest = asked.id) AS needs
		FROM image_store_manifests AS asked WHERE name = @name`
	return selectFirst(ctx, s.readers, manifestAndNeedsColumns, query, params{"name": name, "with_contents": withContents})
}

// SetDetails implements sharedstore.Records.
func (s *ImageStoreIndex) SetDetails(ctx context.Context, name string, details sharedstore.Details) error {
	const query = `UPDATE image_store_manifests SET details = @details WHERE name = @name`
	return s.quick.exec(ctx, query, params{"name": name, "details": asJSON(&details)})
}

const isAmongNames = `name IN (SELECT value FROM json_each(@names))`

// FindManifests implements sharedstore.Records.
func (s *ImageStoreIndex) FindManifests(ctx context.Context, names []string) ([]string, error) {
	return selectValues[string](ctx, s.readers, `SELECT name FROM image_store_manifests WHERE `+isAmongNames, params{"names": asJSON(&names)})
}

// HoldManifests implements sharedstore.Records.
func (s *ImageStoreIndex) HoldManifests(ctx context.Context, names []string) ([]string, error) {
	const query = `UPDATE image_store_manifests SET unused_since = 0 WHERE unused_since != 0 AND ` + isAmongNames
	if err := s.quick.exec(ctx, query, params{"names": asJSON(&names)}); err != nil {
		return nil, err
	}
	return s.FindManifests(ctx, names)
}

// SomeObjects implements sharedstore.Records. It returns the newest object of each of the oldest and the newest manifests.
func (s *ImageStoreIndex) SomeObjects(ctx context.Context) ([]string, error) {
	const query = `WITH sample (id) AS (
			SELECT * FROM (SELECT id FROM image_store_manifests ORDER BY id LIMIT 8)
			UNION SELECT * FROM (SELECT id FROM image_store_manifests ORDER BY id DESC LIMIT 8))
		SELECT name FROM image_store_objects WHERE id IN (SELECT (SELECT max(object) FROM image_store_chunks WHERE manifest = sample.id) FROM sample)`
	return selectValues[string](ctx, s.readers, query, nil)
}

// recordedImages selects the project and the image of each template and each pulled reference.
const recordedImages = `SELECT project, record ->> 'image' AS name FROM templates UNION SELECT project, record ->> 'image' FROM images`

// RecordedImages returns the names of the images that templates and pulled references stand for.
func (s *ImageStoreIndex) RecordedImages(ctx context.Context) ([]string, error) {
	return selectValues[string](ctx, s.readers, `SELECT name FROM (`+recordedImages+`)`, nil)
}

// Projects returns the projects that may have images.
func (s *ImageStoreIndex) Projects(ctx context.Context) ([]string, error) {
	const query = `SELECT project FROM templates UNION SELECT project FROM images UNION SELECT project FROM snapshots UNION SELECT project FROM sandboxes`
	return selectValues[string](ctx, s.readers, query, nil)
}
