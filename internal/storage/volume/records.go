package volume

import (
	"context"
	"regexp"
	"time"
)

// Record describes a volume.
type Record struct {
	ID, Project, Name string
	SizeMiB           int
	CreatedAt         time.Time
	// Host is set for one of the operator's folders, which is read-only, and is not stored.
	Host bool
}

// Limits on volumes.
const (
	DefaultMiB = 10 << 10
	MaxMiB     = 16 << 20
	MaxVolumes = 10000
)

// Store keeps records. A write that has returned survives a power cut.
type Store interface {
	PutVolume(ctx context.Context, record Record) error
	DeleteVolume(ctx context.Context, id string) error
	Volumes(ctx context.Context) ([]Record, error)
	// SandboxesWithVolume returns some of those that have not ended.
	SandboxesWithVolume(ctx context.Context, id string) ([]string, error)
}

// Status is a volume with what it holds.
type Status struct {
	Record
	UsedBytes int64
}

// isOpenTo reports whether a project may use the volume. A host folder without a project is open to all.
func (r *Record) isOpenTo(project string) bool {
	return r.Project == project || (r.Host && r.Project == "")
}

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)
