package archive

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"syscall"

	"ramet/internal/storage/chunkstore"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// putChunk asks the bucket itself whether it has the chunk, since the snapshot's files are about to go.
func (a *Archive) putChunk(ctx context.Context, k *chunkstore.Key, c *chunkstore.Chunk, data []byte) (err error) {
	c.ID = k.IDOf(data)
	name := chunkstore.ObjectName(k.ID, c.ID)
	var sealed []byte
	if c.Bytes, err = a.bucket.Size(ctx, name); errors.Is(err, fs.ErrNotExist) {
		sealed = k.Seal(name, data)
		c.Bytes = int64(len(sealed))
	} else if err != nil {
		return a.bucket.Unreachable(err)
	}
	if err := a.config.Store.PutObjects(ctx, Object{Name: name, Bytes: c.Bytes}); err != nil || sealed == nil {
		return err
	} else if err := a.bucket.Put(ctx, name, sealed); err != nil {
		return a.bucket.Unreachable(err)
	}
	return nil
}

func (a *Archive) stored(name string) (*snapshot.Stored, error) {
	return a.config.Shelf.Get(name, new(json.RawMessage))
}

// isWhole reports whether an archived snapshot has all its files here. Those then count, and not its entry:
// an older database has the entries of snapshots that were fetched since, whose objects may have been collected.
func isWhole(stored *snapshot.Stored) bool {
	for _, member := range stored.Members() {
		file, err := stored.Open(member)
		if err != nil {
			return false
		}
		_ = file.Close() // It was only read.
	}
	return true
}

// fetch needs the snapshot's lock. If it fails, the snapshot stays archived.
func (a *Archive) fetch(entry Entry) error {
	if stored, err := a.stored(entry.Snapshot); err == nil && isWhole(stored) {
		return a.config.Store.DeleteArchived(context.Background(), entry.Snapshot)
	}
	if a.bucket == nil {
		return errdefs.New(errdefs.Conflict, "the snapshot is in an archive, and this server was started without --archive")
	}
	k, _, keyErr := a.keys.Find(entry.KeyID)
	all, contentsErr := chunkstore.Decode(entry.Contents)
	stored, storedErr := a.stored(entry.Snapshot)
	if err := errors.Join(keyErr, contentsErr, storedErr); err != nil {
		return err
	}
	for _, m := range all {
		if err := a.refiller.Refill(a.bucket, k, entry.Snapshot, stored, m); errors.Is(err, syscall.ENOSPC) {
			return errors.Join(errdefs.New(errdefs.NoSpace, "the host's disk has no room to fetch the snapshot from the archive"), stored.Hollow())
		} else if err != nil {
			return errors.Join(err, stored.Hollow())
		}
	}
	return a.config.Store.DeleteArchived(context.Background(), entry.Snapshot)
}
