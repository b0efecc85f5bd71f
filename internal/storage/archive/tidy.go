package archive

import (
	"context"
	"errors"
	"time"

	"ramet/internal/storage/chunkstore"
	"ramet/internal/sys/errdefs"
)

// Interval is how often Tidy should be called.
func (o Options) Interval() time.Duration {
	if o.After == 0 {
		return max(time.Second, min(o.Grace/4, time.Minute))
	}
	return max(time.Second, min(o.After/4, o.Grace/4, time.Minute))
}

// Tidy archives what is due, encrypts anew what has a retired key, and now and then removes unused objects.
func (a *Archive) Tidy(ctx context.Context) (err error) {
	if a.bucket == nil {
		return nil
	}
	a.keeping.Lock()
	defer a.keeping.Unlock()
	if a.config.After > 0 {
		err = a.moveResting(ctx, time.Now().Add(-a.config.After), "")
	}
	if err = errors.Join(err, a.review(ctx)); time.Since(a.collectedAt) < min(a.config.Grace/4, time.Hour) {
		return err
	}
	a.collectedAt = time.Now()
	return errors.Join(err, a.collect(ctx))
}

// review renews entries, and after a start finishes what a crash has interrupted.
func (a *Archive) review(ctx context.Context) (failures error) {
	entries, err := a.config.Store.AllArchived(ctx)
	for i := 0; err == nil && i < len(entries); i++ {
		if a.collectedAt.IsZero() {
			err = a.finish(ctx, entries[i].Snapshot)
		}
		if _, retired, _ := a.keys.Find(entries[i].KeyID); retired && err == nil {
			err = a.renew(ctx, entries[i].Snapshot)
		}
		if errdefs.Is(err, errdefs.BadSnapshot) {
			failures, err = errors.Join(failures, err), nil
		}
	}
	return errors.Join(failures, err)
}

func (a *Archive) finish(ctx context.Context, name string) error {
	defer a.locks.Lock(name)()
	if entry, err := a.config.Store.Archived(ctx, name); err != nil || entry.Snapshot == "" {
		return err
	}
	stored, err := a.stored(name)
	if err != nil {
		return err
	}
	if isWhole(stored) {
		return a.config.Store.DeleteArchived(ctx, name)
	}
	return stored.Hollow()
}

// renew stores a snapshot's chunks again under its project's current key. They do not touch the disk.
func (a *Archive) renew(ctx context.Context, name string) error {
	a.writing.RLock()
	defer a.writing.RUnlock()
	entry, err := a.config.Store.Archived(ctx, name)
	if err != nil || entry.Snapshot == "" {
		return err
	}
	old, _, oldErr := a.keys.Find(entry.KeyID)
	current, currentErr := a.keys.Current(ctx, entry.Project)
	all, err := chunkstore.Decode(entry.Contents)
	err = errors.Join(oldErr, currentErr, err)
	for i := 0; err == nil && i < len(all); i++ {
		err = a.bucket.Each(old, all[i].Chunks, func(ctx context.Context, c *chunkstore.Chunk, data []byte) error {
			return a.putChunk(ctx, current, c, data)
		})
	}
	if err != nil {
		return err
	}
	defer a.locks.Lock(name)()
	if now, err := a.config.Store.Archived(ctx, name); err != nil || now.KeyID != old.ID {
		return err // It has been fetched or deleted.
	}
	entry.KeyID, entry.Contents, entry.Bytes = current.ID, all.Encode(), all.StoredBytes()
	return a.config.Store.PutArchived(ctx, entry)
}

// collect removes the objects that no entry has needed for the time of grace. It touches none that this server has not written.
func (a *Archive) collect(ctx context.Context) error {
	a.collecting.Lock()
	defer a.collecting.Unlock()
	if a.holds.Load() > 0 || a.config.HasUnknownSnapshots() {
		return nil
	}
	if !a.writing.TryLock() { // A lock that waits would hold up all later moves.
		a.collectedAt = a.collectedAt.Add(-time.Hour)
		return nil
	}
	defer a.writing.Unlock()
	needed, err := a.neededObjects(ctx)
	for after := ""; err == nil; {
		var objects, changed []Object
		if objects, err = a.config.Store.Objects(ctx, after, 1000); len(objects) == 0 {
			break
		}
		for _, o := range objects {
			switch after = o.Name; {
			case needed[o.Name] || err != nil:
			case o.UnusedSince.IsZero():
				o.UnusedSince = time.Now()
				changed = append(changed, o)
			case time.Since(o.UnusedSince) > a.config.Grace:
				if err = a.bucket.Remove(ctx, o.Name); err == nil {
					err = a.config.Store.DeleteObject(ctx, o.Name)
				}
			}
		}
		err = errors.Join(err, a.config.Store.PutObjects(ctx, changed...))
	}
	return err
}

func (a *Archive) neededObjects(ctx context.Context) (map[string]bool, error) {
	needed := make(map[string]bool)
	entries, err := a.config.Store.AllArchived(ctx)
	for i := 0; err == nil && i < len(entries); i++ {
		var entry Entry
		var all chunkstore.Contents
		if entry, err = a.config.Store.Archived(ctx, entries[i].Snapshot); entry.Snapshot != "" {
			all, err = chunkstore.Decode(entry.Contents)
		}
		for _, m := range all {
			for _, c := range m.Chunks {
				needed[chunkstore.ObjectName(entry.KeyID, c.ID)] = true
			}
		}
	}
	return needed, err
}
