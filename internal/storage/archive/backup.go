package archive

import (
	"context"
	"sync"

	"ramet/internal/storage/chunkstore"
	"ramet/internal/sys/errdefs"
)

// Hold keeps all objects from being collected.
func (a *Archive) Hold() (release func()) {
	a.holds.Add(1)
	a.collecting.Lock() // A collection that has begun would not see the hold.
	defer a.collecting.Unlock()
	return func() { a.holds.Add(-1) }
}

// File is one of an archived snapshot's.
type File struct {
	Name string
	Size int64
	// Hash is the same for files with the same data.
	Hash [32]byte
	// Read gives take the parts that are not zeros, one at a time and in no order. The archive must be held.
	Read func(take func(data []byte, offset int64) error) error
}

// ArchivedFiles lists an archived snapshot's, without fetching any.
func (a *Archive) ArchivedFiles(entry Entry) ([]File, error) {
	if a.bucket == nil {
		return nil, errdefs.New(errdefs.Conflict, "some snapshots are in an archive, and this server was started without --archive; start it with that")
	}
	key, _, err := a.keys.Find(entry.KeyID)
	if err != nil {
		return nil, err
	}
	members, err := chunkstore.Decode(entry.Contents)
	if err != nil {
		return nil, err
	}
	stored, err := a.stored(entry.Snapshot)
	if err != nil {
		return nil, err
	}
	var files []File
	for _, member := range members {
		read := func(take func([]byte, int64) error) error { return a.readChunks(key, member.Chunks, take) }
		files = append(files, File{Name: member.Name, Size: stored.Size(member.Name), Hash: member.Hash(key.ID), Read: read})
	}
	return files, nil
}

func (a *Archive) readChunks(key *chunkstore.Key, chunks []*chunkstore.Chunk, take func(data []byte, offset int64) error) error {
	var taking sync.Mutex
	return a.bucket.Each(key, chunks, func(_ context.Context, c *chunkstore.Chunk, data []byte) error {
		taking.Lock()
		defer taking.Unlock()
		for _, run := range c.Runs {
			if err := take(data[:run.Length], run.Offset); err != nil {
				return err
			}
			data = data[run.Length:]
		}
		return nil
	})
}
