package archive

import (
	"context"
	"errors"
	"time"

	"ramet/internal/storage/chunkstore"
	"ramet/internal/sys/errdefs"
)

// Interval returns how often Maintain should be called.
func (o Options) Interval() time.Duration {
	interval := min(o.Grace/4, time.Minute)
	if o.After != 0 {
		interval = min(interval, o.After/4)
	}
	return max(time.Second, interval)
}

// Maintain archives the snapshots that are due, encrypts again those whose key is retired, and from time to time
// removes the objects that nothing needs. A failure of one of these jobs does not keep the others from running.
func (a *Archive) Maintain(ctx context.Context) error {
	if !a.isEnabled() {
		return nil
	}
	a.maintaining.Lock()
	defer a.maintaining.Unlock()
	var errs []error
	if a.config.After > 0 {
		errs = append(errs, a.moveUnused(ctx, time.Now().Add(-a.config.After), ""))
	}
	errs = append(errs, a.checkEntries(ctx))
	if time.Since(a.collectedAt) >= min(a.config.Grace/4, time.Hour) {
		a.collectedAt = time.Now()
		errs = append(errs, a.collect(ctx))
	}
	return errors.Join(errs...)
}

// checkEntries goes on after a damaged snapshot, and stops at any other error.
func (a *Archive) checkEntries(ctx context.Context) error {
	entries, err := a.config.Records.AllArchived(ctx)
	if err != nil {
		return err
	}
	var damaged error
	for _, entry := range entries {
		err := a.checkEntry(ctx, entry)
		if errdefs.Is(err, errdefs.BadSnapshot) {
			damaged = errors.Join(damaged, err)
			continue
		}
		if err != nil {
			return errors.Join(damaged, err)
		}
	}
	return damaged
}

func (a *Archive) checkEntry(ctx context.Context, entry Entry) error {
	if isFirstRound := a.collectedAt.IsZero(); isFirstRound {
		if err := a.finishInterrupted(ctx, entry.Snapshot); err != nil {
			return err
		}
	}
	if a.keys.IsRetired(entry.KeyID) {
		return a.reencrypt(ctx, entry.Snapshot)
	}
	return nil
}

// finishInterrupted settles a move or a fetch that a crash has interrupted. The snapshot ends up wholly in one place.
func (a *Archive) finishInterrupted(ctx context.Context, name string) error {
	unlock := a.snapshotLocks.Lock(name)
	defer unlock()
	entry, err := a.config.Records.Archived(ctx, name)
	if err != nil || !entry.exists() {
		return err
	}
	stored, err := a.describe(name)
	if err != nil {
		return err
	}
	if hasAllFiles(stored) {
		return a.config.Records.DeleteArchived(ctx, name)
	}
	return stored.RemoveFiles()
}

// reencrypt stores a snapshot's chunks again under the current key of its project. The chunks do not touch the local disk.
func (a *Archive) reencrypt(ctx context.Context, name string) error {
	a.writing.RLock()
	defer a.writing.RUnlock()
	entry, err := a.config.Records.Archived(ctx, name)
	if err != nil || !entry.exists() {
		return err
	}
	oldKey, contents, err := a.openEntry(entry)
	if err != nil {
		return err
	}
	newKey, err := a.keys.Current(ctx, entry.Project)
	if err != nil {
		return err
	}
	// putChunk gives each chunk in contents its new id.
	putAgain := func(ctx context.Context, chunk *chunkstore.Chunk, data []byte) error {
		return a.putChunk(ctx, newKey, chunk, data)
	}
	for _, file := range contents {
		if err := a.objects.ReadChunks(oldKey, file.Chunks, putAgain); err != nil {
			return err
		}
	}

	unlock := a.snapshotLocks.Lock(name)
	defer unlock()
	now, err := a.config.Records.Archived(ctx, name)
	if err != nil {
		return err
	}
	if now.KeyID != oldKey.ID {
		return nil // The snapshot has been fetched or deleted meanwhile.
	}
	entry.setContents(newKey, contents)
	return a.config.Records.PutArchived(ctx, entry)
}
