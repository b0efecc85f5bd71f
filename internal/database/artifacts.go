package database

import (
	"cmp"
	"context"
	"math"
	"time"

	"ramet/internal/storage/artifact"
)

// ArtifactStore stores the records of artifacts.
type ArtifactStore struct{ *core }

func artifactColumns(r *artifact.Record) columns {
	return columns{
		"id":         &r.ID,
		"project":    &r.Project,
		"name":       &r.Name,
		"sandbox_id": &r.SandboxID,
		"path":       &r.Path,
		"bytes":      &r.Bytes,
		"sha256":     &r.SHA256,
		"created_at": micros{&r.CreatedAt},
		"expires_at": micros{&r.ExpiresAt},
	}
}

// selectArtifacts takes what follows WHERE.
func (s *ArtifactStore) selectArtifacts(ctx context.Context, where string, values params) ([]artifact.Record, error) {
	resultColumns := func(r *artifact.Record) columns { return artifactColumns(r).with(columns{"seq": &r.Number}) }
	return selectAll(ctx, s.readers, resultColumns, `SELECT `+columnList(resultColumns)+` FROM artifacts WHERE `+where, values)
}

// InsertArtifact implements artifact.Store.
func (s *ArtifactStore) InsertArtifact(ctx context.Context, r artifact.Record) error {
	return s.durable.exec(ctx, insertInto("artifacts", artifactColumns), artifactColumns(&r))
}

// DeleteArtifact implements artifact.Store.
func (s *ArtifactStore) DeleteArtifact(ctx context.Context, id string) (bool, error) {
	return s.durable.change(ctx, `DELETE FROM artifacts WHERE id = @id`, params{"id": id})
}

// Artifact implements artifact.Store.
func (s *ArtifactStore) Artifact(ctx context.Context, id string) (artifact.Record, error) {
	return firstOrZero(s.selectArtifacts(ctx, `id = @id`, params{"id": id}))
}

// Artifacts implements artifact.Store.
func (s *ArtifactStore) Artifacts(ctx context.Context, q artifact.Query) ([]artifact.Record, error) {
	if q.Project == "" {
		return s.selectArtifacts(ctx, `true`, nil)
	}
	const where = `project = @project AND @sandbox_id IN ('', sandbox_id) AND (expires_at = 0 OR expires_at > @now)
		AND seq < @before ORDER BY seq DESC LIMIT @limit`
	return s.selectArtifacts(ctx, where, params{
		"project": q.Project, "sandbox_id": q.SandboxID, "now": toMicros(time.Now()), "before": cmp.Or(q.After, math.MaxInt64), "limit": q.Limit,
	})
}

// ArtifactTotals implements artifact.Store.
func (s *ArtifactStore) ArtifactTotals(ctx context.Context, project string) (count, bytes int64, err error) {
	type totals struct{ count, bytes int64 }
	resultColumns := func(t *totals) columns { return columns{"count": &t.count, "bytes": &t.bytes} }
	const query = `SELECT count(*) AS count, coalesce(sum(bytes), 0) AS bytes FROM artifacts WHERE project = @project`
	found, err := selectFirst(ctx, s.readers, resultColumns, query, params{"project": project})
	return found.count, found.bytes, err
}

// ExpiredArtifacts implements artifact.Store.
func (s *ArtifactStore) ExpiredArtifacts(ctx context.Context, now time.Time) ([]artifact.Record, error) {
	return s.selectArtifacts(ctx, `expires_at != 0 AND expires_at <= @now`, params{"now": toMicros(now)})
}
