package snapshots

import (
	"context"

	"ramet/internal/sandbox"
)

// Archive moves saved state from the host's disk to an object store.
type Archive interface {
	// Check fails if the server has no archive.
	Check() error
	MoveSandbox(ctx context.Context, id string) error
	MoveSnapshot(ctx context.Context, project, id string) error
}

// Archive moves a snapshot to the archive now.
func (s *Service) Archive(ctx context.Context, archive Archive, project, idOrName string) (sandbox.SnapshotRecord, error) {
	record, err := s.Get(ctx, project, idOrName)
	if err != nil {
		return sandbox.SnapshotRecord{}, err
	}
	if err := archive.MoveSnapshot(ctx, project, record.ID); err != nil {
		return sandbox.SnapshotRecord{}, err
	}
	record.Archived = true
	return record, nil
}

// ArchiveSandbox pauses a sandbox if need be, and moves its saved state to the archive now.
func (s *Service) ArchiveSandbox(ctx context.Context, archive Archive, project, idOrName string) (sandbox.Record, error) {
	if err := archive.Check(); err != nil { // Without an archive, the sandbox must not be paused either.
		return sandbox.Record{}, err
	}
	paused, err := s.Lifecycle.Pause(ctx, project, idOrName, sandbox.WithMemory)
	if err != nil {
		return sandbox.Record{}, err
	}
	if err := archive.MoveSandbox(ctx, paused.ID); err != nil {
		return sandbox.Record{}, err
	}
	return s.Sandboxes.Get(ctx, project, paused.ID)
}
