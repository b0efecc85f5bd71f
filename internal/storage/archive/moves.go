package archive

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"ramet/internal/storage/chunkstore"
	"ramet/internal/sys/errdefs"
)

// sent remembers the files that one round has stored, since steps and forks share most of theirs.
type sent map[sentFile][]*chunkstore.Chunk

type sentFile struct {
	keyID    string
	inode    uint64
	modified time.Time
}

// move archives a snapshot, unless that is used or deleted meanwhile. It needs writing for reading.
func (a *Archive) move(ctx context.Context, entry Entry, earlier sent) (moved bool, err error) {
	lastUse := a.config.Shelf.LastUse(entry.Snapshot)
	stored, err := a.stored(entry.Snapshot)
	var all chunkstore.Contents
	if err == nil {
		entry.KeyID, all, err = a.putAll(ctx, entry.Project, stored.Members(), stored.Open, earlier)
	}
	defer a.locks.Lock(entry.Snapshot)()
	if other, _ := a.config.Store.Archived(ctx, entry.Snapshot); other.Snapshot != "" {
		return true, nil
	} else if now := a.config.Shelf.LastUse(entry.Snapshot); now.IsZero() || !now.Equal(lastUse) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	entry.Contents, entry.Bytes = all.Encode(), all.StoredBytes()
	if err := a.config.Store.PutArchived(context.WithoutCancel(ctx), entry); err != nil {
		return false, err
	}
	return true, stored.Hollow()
}

func (a *Archive) putAll(ctx context.Context, project string, members []string, open func(string) (*os.File, error), earlier sent) (keyID string, all chunkstore.Contents, err error) {
	k, err := a.keys.Current(ctx, project)
	if err != nil {
		return "", nil, err
	}
	put := func(name string) error {
		file, err := open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return err
		}
		id := sentFile{k.ID, info.Sys().(*syscall.Stat_t).Ino, info.ModTime()}
		if earlier[id] == nil {
			put := func(ctx context.Context, c *chunkstore.Chunk, data []byte) error { return a.putChunk(ctx, k, c, data) }
			if earlier[id], err = chunkstore.Send(ctx, file, info.Size(), put); err != nil {
				delete(earlier, id)
			}
		}
		all = append(all, chunkstore.Member{Name: name, Chunks: earlier[id]})
		return err
	}
	for i := 0; err == nil && i < len(members); i++ {
		err = put(members[i])
	}
	return k.ID, all, err
}

// MoveSnapshot archives a named snapshot now.
func (a *Archive) MoveSnapshot(ctx context.Context, project, id string) error {
	if a.bucket == nil {
		return errNoArchive
	}
	a.writing.RLock()
	defer a.writing.RUnlock()
	moved, err := a.move(ctx, Entry{Snapshot: id, Project: project}, make(sent))
	if err == nil && !moved {
		return errdefs.New(errdefs.Conflict, "the snapshot was used or deleted while it was being archived")
	}
	return err
}

// Check returns an error if there is no archive.
func (a *Archive) Check() error {
	if a.bucket == nil {
		return errNoArchive
	}
	return nil
}

// MoveSandbox archives now what only a paused sandbox, and others that are paused, need.
func (a *Archive) MoveSandbox(ctx context.Context, id string) error {
	if a.bucket == nil {
		return errNoArchive
	}
	return a.moveResting(ctx, time.Now(), id)
}

// moveResting goes on after a snapshot that is damaged.
func (a *Archive) moveResting(ctx context.Context, unusedSince time.Time, sandboxID string) (failures error) {
	a.writing.RLock()
	defer a.writing.RUnlock()
	resting, err := a.config.Store.SnapshotsAtRest(ctx, unusedSince, sandboxID)
	earlier, began := make(sent), time.Now()
	for i := 0; err == nil && i < len(resting); i++ {
		if sandboxID == "" && time.Since(began) > 10*time.Minute {
			break // A rotation may be waiting. The next round goes on.
		} else if a.config.Shelf.LastUse(resting[i].Snapshot).After(unusedSince) {
			continue
		}
		if _, err = a.move(ctx, resting[i], earlier); errdefs.Is(err, errdefs.BadSnapshot) {
			failures, err = errors.Join(failures, fmt.Errorf("%s: %w", resting[i].Snapshot, err)), nil
		}
	}
	return errors.Join(failures, err)
}
