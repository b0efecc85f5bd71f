package archive

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"ramet/internal/storage/chunkstore"
	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// MoveSnapshot archives a named snapshot now.
func (a *Archive) MoveSnapshot(ctx context.Context, project, id string) error {
	if err := a.Check(); err != nil {
		return err
	}
	a.writing.RLock()
	defer a.writing.RUnlock()
	moved, err := a.move(ctx, Entry{Snapshot: id, Project: project}, make(uploads))
	if err != nil {
		return err
	}
	if !moved {
		return errdefs.New(errdefs.Conflict, "the snapshot was used or deleted while it was being archived")
	}
	return nil
}

// MoveSandbox archives now the snapshots of a paused sandbox that no running sandbox needs.
func (a *Archive) MoveSandbox(ctx context.Context, id string) error {
	if err := a.Check(); err != nil {
		return err
	}
	return a.moveUnused(ctx, time.Now(), id)
}

// maxRound bounds a round of background moves, since a rotation of the keys may be waiting. The next round goes on.
const maxRound = 10 * time.Minute

// moveUnused archives the snapshots that were last used before a time: those of one sandbox, or with no id all.
// It goes on after a damaged snapshot, and stops at any other error.
func (a *Archive) moveUnused(ctx context.Context, usedBefore time.Time, sandboxID string) error {
	a.writing.RLock()
	defer a.writing.RUnlock()
	candidates, err := a.config.Records.SnapshotsAtRest(ctx, usedBefore, sandboxID)
	if err != nil {
		return err
	}
	uploaded := make(uploads)
	began := time.Now()
	var damaged error
	for _, entry := range candidates {
		if sandboxID == "" && time.Since(began) > maxRound {
			break
		}
		if a.config.Directory.LastUse(entry.Snapshot).After(usedBefore) {
			continue
		}
		_, err := a.move(ctx, entry, uploaded)
		if errdefs.Is(err, errdefs.BadSnapshot) {
			damaged = errors.Join(damaged, fmt.Errorf("%s: %w", entry.Snapshot, err))
			continue
		}
		if err != nil {
			return errors.Join(damaged, err)
		}
	}
	return damaged
}

// move archives a snapshot, unless the snapshot is used or deleted meanwhile. The caller holds a.writing for reading.
func (a *Archive) move(ctx context.Context, entry Entry, uploaded uploads) (moved bool, err error) {
	// The upload takes no lock, so that nobody who needs the snapshot waits for it.
	lastUse := a.config.Directory.LastUse(entry.Snapshot)
	stored, uploadErr := a.describe(entry.Snapshot)
	if uploadErr == nil {
		uploadErr = a.uploadSnapshot(ctx, stored, &entry, uploaded)
	}

	unlock := a.snapshotLocks.Lock(entry.Snapshot)
	defer unlock()
	// Another move or a delete may have taken the files away from under the upload, and its error then means nothing.
	if other, _ := a.config.Records.Archived(ctx, entry.Snapshot); other.exists() {
		return true, nil
	}
	if now := a.config.Directory.LastUse(entry.Snapshot); now.IsZero() || !now.Equal(lastUse) {
		return false, nil
	}
	if uploadErr != nil {
		return false, uploadErr
	}
	if err := a.config.Records.PutArchived(context.WithoutCancel(ctx), entry); err != nil {
		return false, err
	}
	return true, stored.RemoveFiles()
}

// uploadSnapshot stores a snapshot's files, and lists their chunks in the entry.
func (a *Archive) uploadSnapshot(ctx context.Context, stored *snapshot.Stored, entry *Entry, uploaded uploads) error {
	key, err := a.keys.Current(ctx, entry.Project)
	if err != nil {
		return err
	}
	var contents chunkstore.Contents
	for _, name := range stored.FileNames() {
		chunks, err := a.uploadFile(ctx, key, stored, name, uploaded)
		if err != nil {
			return err
		}
		contents = append(contents, chunkstore.File{Name: name, Chunks: chunks})
	}
	entry.setContents(key, contents)
	return nil
}

// uploads has the chunks of the files that one round has stored, since steps and forks share most of their files.
type uploads map[uploadID][]*chunkstore.Chunk

type uploadID struct {
	keyID    string
	inode    uint64
	modified time.Time
}

func (a *Archive) uploadFile(ctx context.Context, key *chunkstore.Key, stored *snapshot.Stored, name string, uploaded uploads) ([]*chunkstore.Chunk, error) {
	file, err := stored.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	id := uploadID{keyID: key.ID, inode: info.Sys().(*syscall.Stat_t).Ino, modified: info.ModTime()}
	if chunks, isKnown := uploaded[id]; isKnown {
		return chunks, nil
	}
	chunks, err := chunkstore.Upload(ctx, file, info.Size(), func(ctx context.Context, chunk *chunkstore.Chunk, data []byte) error {
		return a.putChunk(ctx, key, chunk, data)
	})
	if err != nil {
		return nil, err
	}
	uploaded[id] = chunks
	return chunks, nil
}

// putChunk stores a chunk, and sets its ID and Bytes. It asks the object store, and not the database,
// whether the object is there already, since the local files are about to be removed.
func (a *Archive) putChunk(ctx context.Context, key *chunkstore.Key, chunk *chunkstore.Chunk, data []byte) error {
	chunk.ID = key.IDOf(data)
	name := chunkstore.ObjectName(key.ID, chunk.ID)
	size, err := a.objects.Size(ctx, name)
	if err == nil {
		chunk.Bytes = size
		return a.config.Records.PutObjects(ctx, Object{Name: name, Bytes: size})
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return a.objects.Unreachable(err)
	}
	sealed := key.Seal(name, data)
	chunk.Bytes = int64(len(sealed))
	// The record comes first, so that a crash leaves no object that a collection would not find.
	if err := a.config.Records.PutObjects(ctx, Object{Name: name, Bytes: chunk.Bytes}); err != nil {
		return err
	}
	if err := a.objects.Put(ctx, name, sealed); err != nil {
		return a.objects.Unreachable(err)
	}
	return nil
}
