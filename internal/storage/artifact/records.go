package artifact

import (
	"context"
	"time"
)

// Record describes an artifact, which never changes.
type Record struct {
	ID, Project, Name string
	// SandboxID and Path say where the file came from.
	SandboxID, Path string
	Bytes           int64
	SHA256          string
	CreatedAt       time.Time
	// ExpiresAt is zero if the artifact stays until it is deleted.
	ExpiresAt time.Time
	// Number is the artifact's position in lists. The Store assigns it.
	Number int64
}

func (r Record) hasExpired() bool { return !r.ExpiresAt.IsZero() && time.Until(r.ExpiresAt) <= 0 }

// Query selects a project's artifacts, newest first. Without a project it selects all that are stored.
type Query struct {
	Project, SandboxID string
	// After is the Number of the last artifact of the page before.
	After int64
	Limit int
}

// Store is the artifacts' part of the database. A write that has returned survives a power cut.
type Store interface {
	InsertArtifact(ctx context.Context, record Record) error
	DeleteArtifact(ctx context.Context, id string) (found bool, err error)
	// Artifact returns the zero Record if no artifact has the id.
	Artifact(ctx context.Context, id string) (Record, error)
	Artifacts(ctx context.Context, query Query) ([]Record, error)
	ArtifactTotals(ctx context.Context, project string) (count, bytes int64, err error)
	ExpiredArtifacts(ctx context.Context, now time.Time) ([]Record, error)
}

// chargedBytes returns how much of its quota a project's recorded artifacts take.
func chargedBytes(ctx context.Context, store Store, project string) (int64, error) {
	count, bytes, err := store.ArtifactTotals(ctx, project)
	return bytes + count*overheadBytes, err
}
