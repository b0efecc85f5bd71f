package database

import (
	"context"
	"slices"
	"time"
)

// How many manifests and objects one write of a collection takes. A manifest may list thousands of objects.
const (
	manifestsPerWrite = 16
	objectsPerWrite   = 1000
)

// CollectManifests implements sharedstore.Records. Its deletions are durable, since a power cut
// must not bring back the record of an object that has been removed from the store.
func (s *ImageStoreIndex) CollectManifests(ctx context.Context, grace time.Duration) error {
	now := time.Now()
	times := params{
		"now":    toMicros(now),
		"cutoff": toMicros(now.Add(-grace)),
		// An object without a size gets a day, since it may belong to a long upload.
		"upload_cutoff": toMicros(now.Add(-24 * time.Hour)),
	}

	const isNeeded = `EXISTS (SELECT 1 FROM image_store_needs WHERE needs = image_store_manifests.id)`
	const isUsed = `(` + isNeeded + ` OR name IN (SELECT 'images/' || name FROM (` + recordedImages + `)))`
	const isExpired = `unused_since BETWEEN 1 AND @cutoff AND NOT ` + isNeeded
	const isUnlisted = `used_at < @cutoff AND (bytes > 0 OR used_at < @upload_cutoff)
		AND NOT EXISTS (SELECT 1 FROM image_store_chunks WHERE object = image_store_objects.id)`
	const isInBatch = ` WHERE id IN (SELECT value FROM json_each(@ids))`
	// The deletions test their conditions again, since a row may have been used after it was selected.
	for _, step := range []collectionStep{
		{
			selection: `SELECT id FROM image_store_manifests WHERE unused_since != 0 AND ` + isUsed,
			writes:    []string{`UPDATE image_store_manifests SET unused_since = 0` + isInBatch},
			batchSize: manifestsPerWrite,
		},
		{
			selection: `SELECT id FROM image_store_manifests WHERE ` + isExpired,
			writes:    []string{`DELETE FROM image_store_manifests` + isInBatch + ` AND ` + isExpired},
			batchSize: manifestsPerWrite,
		},
		{
			selection: `SELECT id FROM image_store_manifests WHERE unused_since = 0 AND NOT ` + isUsed,
			writes:    []string{`UPDATE image_store_manifests SET unused_since = @now` + isInBatch},
			batchSize: manifestsPerWrite,
		},
		{
			selection: `SELECT id FROM image_store_objects WHERE ` + isUnlisted,
			writes: []string{
				`INSERT INTO image_store_garbage SELECT name FROM image_store_objects` + isInBatch + ` AND ` + isUnlisted,
				`DELETE FROM image_store_objects` + isInBatch + ` AND ` + isUnlisted,
			},
			batchSize: objectsPerWrite,
		},
	} {
		if err := s.runCollectionStep(ctx, step, times); err != nil {
			return err
		}
	}
	return nil
}

// collectionStep selects ids, and runs its writes in one transaction for each batch of them, which is the parameter ids.
type collectionStep struct {
	selection string
	writes    []string
	batchSize int
}

func (s *ImageStoreIndex) runCollectionStep(ctx context.Context, step collectionStep, times params) error {
	ids, err := selectValues[int64](ctx, s.readers, step.selection, times)
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(ids, step.batchSize) {
		values := params{"ids": asJSON(&batch)}.with(times)
		var statements []statement
		for _, write := range step.writes {
			statements = append(statements, newStatement(write, values))
		}
		if err := s.durable.transact(ctx, statements...); err != nil {
			return err
		}
	}
	return nil
}

// RestartGrace starts the grace period of all that is in the store anew. A newer database may need what this one takes for unused.
func (s *ImageStoreIndex) RestartGrace(ctx context.Context) error {
	const touchObjects = `UPDATE image_store_objects SET used_at = @now
		WHERE NOT EXISTS (SELECT 1 FROM image_store_chunks WHERE object = image_store_objects.id)`
	return s.durable.transact(ctx,
		newStatement(`UPDATE image_store_manifests SET unused_since = 0 WHERE unused_since != 0`, nil),
		newStatement(touchObjects, params{"now": toMicros(time.Now())}),
	)
}

// Garbage implements sharedstore.Records.
func (s *ImageStoreIndex) Garbage(ctx context.Context, removed []string) ([]string, error) {
	if err := s.quick.exec(ctx, `DELETE FROM image_store_garbage WHERE `+isAmongNames, params{"names": asJSON(&removed)}); err != nil {
		return nil, err
	}
	return selectValues[string](ctx, s.readers, `SELECT name FROM image_store_garbage LIMIT 1000`, nil)
}
