package archive

import (
	"context"
	"errors"
	"maps"
	"time"

	"ramet/internal/storage/chunkstore"
)

// objectsPerPage is how many records of objects a collection reads at a time.
const objectsPerPage = 1000

// collect removes the objects that no entry has needed for the grace period.
// It goes by the database, so it never touches an object that this server has not written.
func (a *Archive) collect(ctx context.Context) error {
	a.collecting.Lock()
	defer a.collecting.Unlock()
	if a.holds.Load() > 0 || a.config.HasUnknownSnapshots() {
		return nil
	}
	// Waiting for the lock would hold up all later moves, so the next round tries again instead.
	if !a.writing.TryLock() {
		a.collectedAt = a.collectedAt.Add(-time.Hour)
		return nil
	}
	defer a.writing.Unlock()

	needed, err := a.neededObjects(ctx)
	if err != nil {
		return err
	}
	after := ""
	for {
		objects, err := a.config.Records.Objects(ctx, after, objectsPerPage)
		if err != nil || len(objects) == 0 {
			return err
		}
		if err := a.collectPage(ctx, objects, needed); err != nil {
			return err
		}
		after = objects[len(objects)-1].Name
	}
}

// collectPage starts the grace period of the objects that have just become unused, and removes those whose period is over.
func (a *Archive) collectPage(ctx context.Context, objects []Object, needed map[string]int64) error {
	var newlyUnused []Object
	var removeErr error
	for _, object := range objects {
		if _, isNeeded := needed[object.Name]; isNeeded {
			continue
		}
		if object.UnusedSince.IsZero() {
			object.UnusedSince = time.Now()
			newlyUnused = append(newlyUnused, object)
			continue
		}
		if time.Since(object.UnusedSince) <= a.config.Grace {
			continue
		}
		removeErr = a.removeObject(ctx, object.Name)
		if removeErr != nil {
			break
		}
	}
	putErr := a.config.Records.PutObjects(ctx, newlyUnused...)
	return errors.Join(removeErr, putErr)
}

func (a *Archive) removeObject(ctx context.Context, name string) error {
	if err := a.objects.Remove(ctx, name); err != nil {
		return err
	}
	return a.config.Records.DeleteObject(ctx, name)
}

// neededObjects returns the objects that any entry lists, with their sizes.
func (a *Archive) neededObjects(ctx context.Context) (map[string]int64, error) {
	listed, err := a.config.Records.AllArchived(ctx)
	if err != nil {
		return nil, err
	}
	needed := make(map[string]int64)
	for _, summary := range listed {
		entry, err := a.config.Records.Archived(ctx, summary.Snapshot)
		if err != nil {
			return nil, err
		}
		if !entry.exists() { // It has been fetched or deleted since it was listed.
			continue
		}
		contents, err := chunkstore.Decode(entry.Contents)
		if err != nil {
			return nil, err
		}
		maps.Copy(needed, contents.Objects(entry.KeyID))
	}
	return needed, nil
}
