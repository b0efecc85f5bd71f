package database

import (
	"context"

	"ramet/internal/sandbox"
)

// DB is an open database. Each field is the store of one subject.
type DB struct {
	*core

	Sandboxes   *SandboxStore
	Secrets     *SecretStore
	Keys        *KeyStore
	Network     *NetworkStore
	Directories *DirectoryStore
	Templates   *TemplateStore
	Usage       *UsageStore
	Volumes     *VolumeStore
	Quotas      *QuotaStore
	Images      *ImageStore
	Archive     *ArchiveStore
	Artifacts   *ArtifactStore
	Audit       *AuditStore
	Events      *EventStore

	// Fleet and Shared are nil unless the database is a fleet's.
	Fleet  *FleetStore
	Shared *SharedStore
}

func newDB(c *core) *DB {
	db := &DB{
		core:        c,
		Sandboxes:   &SandboxStore{&SandboxRecords{c}, &SnapshotRecords{c}, &StepRecords{c}, &GroupRecords{c}},
		Secrets:     &SecretStore{c},
		Keys:        &KeyStore{c},
		Network:     &NetworkStore{c},
		Directories: &DirectoryStore{c},
		Templates:   &TemplateStore{c},
		Usage:       &UsageStore{c},
		Volumes:     &VolumeStore{c},
		Quotas:      &QuotaStore{c},
		Images:      &ImageStore{c},
		Archive:     &ArchiveStore{c, &chunkKeys{c}},
		Artifacts:   &ArtifactStore{c},
		Audit:       &AuditStore{c},
		Events:      &EventStore{c},
	}
	if c.shared != nil {
		db.Fleet = &FleetStore{c, db.Sandboxes}
		db.Shared = &SharedStore{c, &chunkKeys{c}}
	}
	return db
}

// SandboxStore implements sandbox.Store.
type SandboxStore struct {
	*SandboxRecords
	*SnapshotRecords
	*StepRecords
	*GroupRecords
}

// The stores of the subjects.
type (
	SandboxRecords  struct{ *core }
	SnapshotRecords struct{ *core }
	StepRecords     struct{ *core }
	GroupRecords    struct{ *core }
	SecretStore     struct{ *core }
	SharedStore     struct {
		*core
		*chunkKeys
	}
	KeyStore       struct{ *core }
	NetworkStore   struct{ *core }
	DirectoryStore struct{ *core }
	TemplateStore  struct{ *core }
	UsageStore     struct{ *core }
	FleetStore     struct {
		*core
		sandboxes *SandboxStore
	}
	VolumeStore  struct{ *core }
	QuotaStore   struct{ *core }
	ImageStore   struct{ *core }
	ArchiveStore struct {
		*core
		*chunkKeys
	}
	chunkKeys     struct{ *core }
	ArtifactStore struct{ *core }
	AuditStore    struct{ *core }
	EventStore    struct{ *core }
)

// Steps implements fleet.Store.
func (s *FleetStore) Steps(ctx context.Context, sandboxID string, from, limit int) ([]sandbox.Step, error) {
	return s.sandboxes.Steps(ctx, sandboxID, from, limit)
}

// SnapshotsInUse implements sharedstore.Store.
func (s *SharedStore) SnapshotsInUse(ctx context.Context, project string) ([]string, error) {
	return (&SnapshotRecords{s.core}).SnapshotsInUse(ctx, project)
}
