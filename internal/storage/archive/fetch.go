package archive

import (
	"context"
	"errors"
	"syscall"

	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// Fetch brings a snapshot's files back to the local disk if the snapshot is archived, and counts as a use of it.
func (a *Archive) Fetch(name string) error {
	unlock := a.snapshotLocks.Lock(name)
	defer unlock()
	return a.fetchLocked(name)
}

// fetchLocked is Fetch for a caller that holds the snapshot's lock. After an error the snapshot is still archived.
func (a *Archive) fetchLocked(name string) error {
	ctx := context.Background()
	entry, err := a.config.Records.Archived(ctx, name)
	if err != nil {
		return err
	}
	if entry.exists() {
		if err := a.restoreFiles(entry); err != nil {
			return err
		}
		if err := a.config.Records.DeleteArchived(ctx, name); err != nil {
			return err
		}
	}
	if a.isEnabled() {
		a.config.Directory.Touch(name)
	}
	return nil
}

func (a *Archive) restoreFiles(entry Entry) error {
	stored, describeErr := a.describe(entry.Snapshot)
	if describeErr == nil && hasAllFiles(stored) {
		return nil
	}
	if !a.isEnabled() {
		return errdefs.New(errdefs.Conflict, "the snapshot is in an archive, and this server was started without --archive")
	}
	key, contents, entryErr := a.openEntry(entry)
	if err := errors.Join(entryErr, describeErr); err != nil {
		return err
	}
	for _, file := range contents {
		err := a.restorer.Restore(a.objects, key, stored, file)
		if errors.Is(err, syscall.ENOSPC) {
			err = errdefs.New(errdefs.NoSpace, "the host's disk has no room to fetch the snapshot from the archive")
		}
		if err != nil {
			return errors.Join(err, stored.RemoveFiles())
		}
	}
	return nil
}

// hasAllFiles reports whether a snapshot is whole on the local disk. Its files then count, whatever its entry says:
// an older copy of the database has entries for snapshots that were fetched since, and whose objects may be gone.
func hasAllFiles(stored *snapshot.Stored) bool {
	for _, name := range stored.FileNames() {
		file, err := stored.Open(name)
		if err != nil {
			return false
		}
		_ = file.Close() // It was only read.
	}
	return true
}
