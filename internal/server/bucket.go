package server

import (
	"context"

	"ramet/internal/coldstore"
	"ramet/internal/depot"
	"ramet/internal/fault"
	"ramet/internal/sandbox"
	"ramet/internal/store"
)

// bucketArchive serves the archive's routes in a fleet. All is in the bucket already, so a move only gives up this node's copy.
type bucketArchive struct {
	sandboxes *sandbox.Manager
	snapshots *depot.Snapshots
	records   *store.Store
}

func (bucketArchive) Check() error { return nil }

func (b bucketArchive) MoveSandbox(ctx context.Context, id string) error {
	return b.sandboxes.Release(ctx, id)
}

func (b bucketArchive) MoveSnapshot(ctx context.Context, project, id string) error {
	if err := b.snapshots.Share(ctx, project, id); err != nil {
		return err
	}
	return b.snapshots.Discard(id)
}

func (b bucketArchive) Totals(ctx context.Context) (coldstore.Totals, error) {
	return b.records.ArchiveTotals(ctx)
}

func (bucketArchive) Rotate(context.Context) error {
	return fault.New(fault.Conflict, "the keys of a fleet's bucket cannot be rotated")
}
