package database

import (
	"cmp"
	"context"
	"database/sql"
	"math"
	"time"

	"ramet/internal/storage/artifact"
)

const artifactColumns = `id, project, name, sandbox_id, path, bytes, sha256, created_at, expires_at`

func (s *core) selectArtifacts(ctx context.Context, where string, args ...any) ([]artifact.Record, error) {
	return selectAll(ctx, s.readers, func(rows *sql.Rows) (r artifact.Record, err error) {
		err = rows.Scan(&r.ID, &r.Project, &r.Name, &r.SandboxID, &r.Path, &r.Bytes, &r.SHA256, micros{&r.CreatedAt}, micros{&r.ExpiresAt}, &r.Number)
		return r, err
	}, `SELECT `+artifactColumns+`, seq FROM artifacts WHERE `+where, args...)
}

// InsertArtifact implements artifact.Store.
func (s *ArtifactStore) InsertArtifact(ctx context.Context, r artifact.Record) error {
	_, err := s.durable.exec(ctx, `INSERT INTO artifacts (`+artifactColumns+`) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		r.ID, r.Project, r.Name, r.SandboxID, r.Path, r.Bytes, r.SHA256, toMicros(r.CreatedAt), toMicros(r.ExpiresAt))
	return err
}

// DeleteArtifact implements artifact.Store.
func (s *ArtifactStore) DeleteArtifact(ctx context.Context, id string) (bool, error) {
	deleted, err := s.durable.exec(ctx, `DELETE FROM artifacts WHERE id = ?`, id)
	return deleted > 0, err
}

// Artifact implements artifact.Store.
func (s *ArtifactStore) Artifact(ctx context.Context, id string) (artifact.Record, error) {
	found, err := s.selectArtifacts(ctx, `id = ?`, id)
	return append(found, artifact.Record{})[0], err
}

// Artifacts implements artifact.Store.
func (s *ArtifactStore) Artifacts(ctx context.Context, q artifact.Query) ([]artifact.Record, error) {
	if q.Project == "" {
		return s.selectArtifacts(ctx, `true`)
	}
	return s.selectArtifacts(ctx, `project = ?1 AND ?2 IN ('', sandbox_id) AND (expires_at = 0 OR expires_at > ?5)
		AND seq < ?3 ORDER BY seq DESC LIMIT ?4`, q.Project, q.SandboxID, cmp.Or(q.After, math.MaxInt64), q.Limit, toMicros(time.Now()))
}

// ArtifactTotals implements artifact.Store.
func (s *ArtifactStore) ArtifactTotals(ctx context.Context, project string) (count, bytes int64, err error) {
	_, err = selectAll(ctx, s.readers, func(rows *sql.Rows) (none struct{}, _ error) { return none, rows.Scan(&count, &bytes) },
		`SELECT count(*), coalesce(sum(bytes), 0) FROM artifacts WHERE project = ?`, project)
	return count, bytes, err
}

// ExpiredArtifacts implements artifact.Store.
func (s *ArtifactStore) ExpiredArtifacts(ctx context.Context, now time.Time) ([]artifact.Record, error) {
	return s.selectArtifacts(ctx, `expires_at != 0 AND expires_at <= ?`, toMicros(now))
}
