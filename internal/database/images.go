package database

import (
	"context"

	"ramet/internal/image/imagecache"
)

// ImageStore stores the records of the images that the projects have pulled.
type ImageStore struct{ *core }

// recordColumn reads a table that has each record as a whole in JSON.
func recordColumn[Record any](r *Record) columns {
	return columns{"record": asJSON(r)}
}

// PutImage implements imagecache.Store.
func (s *ImageStore) PutImage(ctx context.Context, r imagecache.Record) error {
	const query = `INSERT INTO images (project, reference, record) VALUES (@project, @reference, @record)
		ON CONFLICT (project, reference) DO UPDATE SET record = excluded.record`
	return s.durable.exec(ctx, query, params{"project": r.Project, "reference": r.Reference, "record": asJSON(&r)})
}

// DeleteImage implements imagecache.Store.
func (s *ImageStore) DeleteImage(ctx context.Context, project, reference string) (bool, error) {
	const query = `DELETE FROM images WHERE project = @project AND reference = @reference`
	return s.durable.change(ctx, query, params{"project": project, "reference": reference})
}

// Images implements imagecache.Store.
func (s *ImageStore) Images(ctx context.Context, project, from string, limit int) ([]imagecache.Record, error) {
	const query = `SELECT record FROM images WHERE project = @project AND reference >= @from ORDER BY reference LIMIT @limit`
	return selectAll(ctx, s.readers, recordColumn[imagecache.Record], query, params{"project": project, "from": from, "limit": limit})
}
