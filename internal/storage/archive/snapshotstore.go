package archive

import (
	"context"
	"errors"
	"io"

	"ramet/internal/sandbox"
	"ramet/internal/storage/snapshot"
)

// Load implements sandbox.SnapshotStore.
func (a *Archive) Load(name string, filesOnly bool) (sandbox.Snapshot, error) {
	unlock := a.snapshotLocks.Lock(name)
	defer unlock()
	if err := a.fetchLocked(name); err != nil {
		return nil, err
	}
	return a.SnapshotStore.Load(name, filesOnly)
}

// Changes implements sandbox.SnapshotStore.
func (a *Archive) Changes(ctx context.Context, name string) (snapshot.Listing, io.Closer, error) {
	// Listing a microVM's changes boots a helper VM, which is too slow to do under the snapshot's lock.
	// The fetch counts as a use, so the snapshot is not due for the archive again at once.
	if err := a.Fetch(name); err != nil {
		return nil, nil, err
	}
	return a.SnapshotStore.Changes(ctx, name)
}

// Export implements sandbox.SnapshotStore.
func (a *Archive) Export(ctx context.Context, name string, details []byte, options sandbox.ExportOptions) (func(io.Writer) error, error) {
	unlock := a.snapshotLocks.Lock(name)
	defer unlock()
	if err := a.fetchLocked(name); err != nil {
		return nil, err
	}
	return a.SnapshotStore.Export(ctx, name, details, options)
}

// Delete implements sandbox.SnapshotStore. The snapshot's objects stay until Maintain collects them.
func (a *Archive) Delete(name string) error {
	unlock := a.snapshotLocks.Lock(name)
	defer unlock()
	entryErr := a.deleteEntry(context.Background(), name)
	localErr := a.SnapshotStore.Delete(name) // Also after an error, so that a full disk gets its room back.
	return errors.Join(entryErr, localErr)
}

// deleteEntry reads first, which spares a snapshot that is not archived a synced write.
func (a *Archive) deleteEntry(ctx context.Context, name string) error {
	entry, err := a.config.Records.Archived(ctx, name)
	if err != nil || !entry.exists() {
		return err
	}
	return a.config.Records.DeleteArchived(ctx, name)
}
