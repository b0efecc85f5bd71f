package archive

import (
	"context"
	"sync"

	"ramet/internal/storage/chunkstore"
	"ramet/internal/sys/errdefs"
)

// Hold keeps all objects from being collected until release is called. A backup holds the archive while it reads from it.
func (a *Archive) Hold() (release func()) {
	a.holds.Add(1)
	// A collection that has begun has not seen the hold, so wait for its end.
	a.collecting.Lock()
	defer a.collecting.Unlock()
	return func() { a.holds.Add(-1) }
}

// File is one file of an archived snapshot.
type File struct {
	Name string
	Size int64
	// Hash is the same for files with the same data.
	Hash [32]byte
	// Read downloads the parts of the file that are not zeros, and gives them to take, one at a time and in no particular order.
	// The caller must hold the archive.
	Read func(take func(data []byte, offset int64) error) error
}

// ArchivedFiles lists the files of an archived snapshot, without fetching any.
func (a *Archive) ArchivedFiles(entry Entry) ([]File, error) {
	if !a.isEnabled() {
		return nil, errdefs.New(errdefs.Conflict, "some snapshots are in an archive, and this server was started without --archive; start it with that")
	}
	key, contents, err := a.openEntry(entry)
	if err != nil {
		return nil, err
	}
	stored, err := a.describe(entry.Snapshot)
	if err != nil {
		return nil, err
	}
	var files []File
	for _, file := range contents {
		read := func(take func([]byte, int64) error) error { return a.readFile(key, file, take) }
		files = append(files, File{Name: file.Name, Size: stored.FileSize(file.Name), Hash: file.Hash(key.ID), Read: read})
	}
	return files, nil
}

func (a *Archive) readFile(key *chunkstore.Key, file chunkstore.File, take func(data []byte, offset int64) error) error {
	var taking sync.Mutex
	return a.objects.ReadChunks(key, file.Chunks, func(_ context.Context, chunk *chunkstore.Chunk, data []byte) error {
		taking.Lock()
		defer taking.Unlock()
		return chunk.EachRun(data, take)
	})
}
