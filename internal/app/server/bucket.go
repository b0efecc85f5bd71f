package server

import (
	"context"

	"ramet/internal/database"
	"ramet/internal/sandbox"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/sharedstore"
	"ramet/internal/sys/errdefs"
)

// bucketArchive serves the archive's routes in a fleet. All is in the bucket already, so a move only gives up this node's copy.
type bucketArchive struct {
	sandboxes *sandbox.Manager
	snapshots *sharedstore.Snapshots
	records   *database.DB
}

func (bucketArchive) Check() error { return nil }

func (b bucketArchive) MoveSandbox(ctx context.Context, id string) error {
	return b.sandboxes.Release(ctx, id)
}

func (b bucketArchive) MoveSnapshot(ctx context.Context, project, id string) error {
	if err := b.snapshots.Share(ctx, project, id); err != nil {
		return err
	}
	return b.snapshots.Delete(id)
}

func (b bucketArchive) Totals(ctx context.Context) (archive.Totals, error) {
	return b.records.Archive.ArchiveTotals(ctx)
}

func (bucketArchive) Rotate(context.Context) error {
	return errdefs.New(errdefs.Conflict, "the keys of a fleet's bucket cannot be rotated")
}
