package server

import (
	"context"
	"slices"

	"ramet/internal/backend"
	"ramet/internal/database"
	"ramet/internal/fleet/coordinator"
	"ramet/internal/storage/archive"
	"ramet/internal/storage/datadir"
	"ramet/internal/storage/sharedstore"
	"ramet/internal/sys/errdefs"
)

// bucketArchive serves the archive's routes in a fleet. Everything is in the bucket already, so archiving only drops this node's copy.
type bucketArchive struct {
	coordinator *coordinator.Coordinator
	snapshots   *sharedstore.Snapshots
	db          *database.DB
}

func (bucketArchive) Check() error { return nil }

func (b bucketArchive) MoveSandbox(ctx context.Context, id string) error {
	return b.coordinator.Release(ctx, id)
}

func (b bucketArchive) MoveSnapshot(ctx context.Context, project, id string) error {
	if err := b.snapshots.Share(ctx, project, id); err != nil {
		return err
	}
	return b.snapshots.Delete(id)
}

func (b bucketArchive) Totals(ctx context.Context) (archive.Totals, error) {
	return b.db.Archive.ArchiveTotals(ctx)
}

func (bucketArchive) Rotate(context.Context) error {
	return errdefs.New(errdefs.Conflict, "the keys of a fleet's bucket cannot be rotated")
}

// snapshotPrefix begins the name of a snapshot's manifest in the bucket.
const snapshotPrefix = "snapshots/"

// bucketCopies implements remoteCopies for a node, whose disk is mostly a cache of the fleet's bucket.
type bucketCopies struct {
	db    *database.DB
	local *backend.Runtime
}

func (c bucketCopies) protect(ctx context.Context) error { return c.db.Shared.RestartGrace(ctx) }

// keepsImagesOf needs the snapshots themselves to be in the bucket, since its collector knows of no others.
func (c bucketCopies) keepsImagesOf(ctx context.Context, snapshots []string) bool {
	var names []string
	for _, name := range snapshots {
		names = append(names, snapshotPrefix+name)
	}
	inBucket, err := c.db.Shared.FindManifests(ctx, names)
	return err == nil && len(inBucket) == len(names)
}

func (c bucketCopies) list(ctx context.Context) (hasCopy, error) {
	names, err := c.local.Snapshots().List()
	if err != nil {
		return nil, err
	}
	for i := range names {
		names[i] = snapshotPrefix + names[i]
	}
	inBucket, err := c.db.Shared.FindManifests(ctx, names)
	if err != nil {
		return nil, err
	}
	return func(folder, id string) bool {
		switch folder {
		case datadir.Snapshots:
			return slices.Contains(inBucket, snapshotPrefix+id)
		case datadir.Volumes:
			return false
		}
		return true
	}, nil
}
