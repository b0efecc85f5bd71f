package sharedstore

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"ramet/internal/storage/chunkstore"
)

// fileSet is the local files of something to upload. A *snapshot.Stored is one.
type fileSet interface {
	FileNames() []string
	Open(name string) (*os.File, error)
}

// uploadFunc stores the chunks of a manifest's files under a key. It may be called twice.
type uploadFunc func(ctx context.Context, key *chunkstore.Key) (chunkstore.Contents, error)

// put uploads files under a project's key, and then records the manifest.
func (s *Store) put(ctx context.Context, project string, manifest Manifest, upload uploadFunc) error {
	key, err := s.keyForUpload(ctx, project)
	if err != nil {
		return err
	}
	err = s.putWithKey(ctx, key, manifest, upload)
	if !errors.Is(err, ErrCollected) {
		return err
	}
	// The cache has listed an object that is gone.
	s.uploaded.clear()
	return s.putWithKey(ctx, key, manifest, upload)
}

// keyForUpload keeps a node that was given the wrong bucket from storing what no other node would find.
func (s *Store) keyForUpload(ctx context.Context, project string) (*chunkstore.Key, error) {
	if err := s.checkOnce(ctx); err != nil {
		return nil, err
	}
	// Another node may have made the project's key.
	if err := s.keys.Load(ctx); err != nil {
		return nil, err
	}
	return s.keys.Current(ctx, project)
}

func (s *Store) putWithKey(ctx context.Context, key *chunkstore.Key, manifest Manifest, upload uploadFunc) error {
	contents, err := upload(ctx, key)
	if err != nil {
		return err
	}
	return s.record(ctx, key, manifest, contents)
}

// record completes a manifest whose chunks are in the bucket, and stores it.
func (s *Store) record(ctx context.Context, key *chunkstore.Key, manifest Manifest, contents chunkstore.Contents) error {
	manifest.KeyID = key.ID
	manifest.Contents = contents.Encode()
	manifest.Bytes = contents.StoredBytes()
	manifest.Details.Version = manifest.Details.oldestVersion()
	return s.config.Records.PutManifest(ctx, manifest, contents.Objects(key.ID))
}

func (s *Store) uploadFiles(files fileSet) uploadFunc {
	return func(ctx context.Context, key *chunkstore.Key) (chunkstore.Contents, error) {
		names := files.FileNames()
		contents := make(chunkstore.Contents, len(names))
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(parallelFiles)
		for i, name := range names {
			group.Go(func() error {
				chunks, err := s.uploadFile(ctx, key, files, name)
				contents[i] = chunkstore.File{Name: name, Chunks: chunks}
				return err
			})
		}
		return contents, group.Wait()
	}
}

func (s *Store) uploadFile(ctx context.Context, key *chunkstore.Key, files fileSet, name string) ([]*chunkstore.Chunk, error) {
	file, err := files.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	id, err := newUploadID(key, file)
	if err != nil {
		return nil, err
	}
	if chunks, isKnown := s.uploaded.get(id); isKnown {
		return chunks, nil
	}
	chunks, err := s.uploadContent(ctx, key, file, id.size)
	if err != nil {
		return nil, err
	}
	s.uploaded.add(id, chunks)
	return chunks, nil
}

func (s *Store) uploadContent(ctx context.Context, key *chunkstore.Key, content io.ReaderAt, size int64) ([]*chunkstore.Chunk, error) {
	return chunkstore.Upload(ctx, content, size, func(ctx context.Context, chunk *chunkstore.Chunk, data []byte) error {
		return s.putChunk(ctx, key, chunk, data)
	})
}

// contentBytes is how many bytes of a chunk's id come from its content. The rest are random, so that no name is
// ever used twice, and a late removal of a collected object cannot hit a new object with the same content.
const contentBytes = 24

// putChunk stores a chunk unless the bucket has its content already, and sets the chunk's ID and Bytes.
func (s *Store) putChunk(ctx context.Context, key *chunkstore.Key, chunk *chunkstore.Chunk, data []byte) error {
	isKnown, err := s.reserveChunk(ctx, key, chunk, data)
	if err != nil || isKnown {
		return err
	}
	return s.sealAndPut(ctx, key, chunk, data)
}

// reserveChunk sets the chunk's ID. If the records know of a whole object with its content, it sets the chunk's Bytes too.
func (s *Store) reserveChunk(ctx context.Context, key *chunkstore.Key, chunk *chunkstore.Chunk, data []byte) (isKnown bool, _ error) {
	chunk.ID = key.IDOf(data)
	suffix := chunk.ID[contentBytes:]
	_, _ = rand.Read(suffix) // It never fails.
	proposed := chunkstore.ObjectName(key.ID, chunk.ID)
	content := proposed[:len(proposed)-hex.EncodedLen(len(suffix))]

	name, storedBytes, err := s.config.Records.ReserveObject(ctx, content, proposed)
	if err != nil {
		return false, err
	}
	// An earlier upload of the same content has chosen another suffix.
	if _, err := hex.Decode(suffix, []byte(name[len(content):])); err != nil {
		return false, err
	}
	chunk.Bytes = storedBytes
	return storedBytes > 0, nil
}

func (s *Store) sealAndPut(ctx context.Context, key *chunkstore.Key, chunk *chunkstore.Chunk, data []byte) error {
	name := chunkstore.ObjectName(key.ID, chunk.ID)
	sealed := key.Seal(name, data)
	chunk.Bytes = int64(len(sealed))
	if err := s.objects.Put(ctx, name, sealed); err != nil {
		return s.objects.Unreachable(err)
	}
	return nil
}

// uploadID identifies an immutable local file under one key.
type uploadID struct {
	keyID    string
	inode    uint64
	size     int64
	modified time.Time
}

func newUploadID(key *chunkstore.Key, file *os.File) (uploadID, error) {
	info, err := file.Stat()
	if err != nil {
		return uploadID{}, err
	}
	return uploadID{keyID: key.ID, inode: info.Sys().(*syscall.Stat_t).Ino, size: info.Size(), modified: info.ModTime()}, nil
}

// uploadCache has the chunks of local files that are in the bucket, since a snapshot shares most of its files
// with the one before. Its zero value is ready to use.
type uploadCache struct {
	mu     sync.Mutex
	chunks map[uploadID][]*chunkstore.Chunk
}

// maxCachedUploads is where the cache forgets all and begins again.
const maxCachedUploads = 2000

func (c *uploadCache) get(id uploadID) (chunks []*chunkstore.Chunk, isKnown bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	chunks, isKnown = c.chunks[id]
	return chunks, isKnown
}

func (c *uploadCache) add(id uploadID, chunks []*chunkstore.Chunk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.chunks == nil || len(c.chunks) > maxCachedUploads {
		c.chunks = make(map[uploadID][]*chunkstore.Chunk)
	}
	c.chunks[id] = chunks
}

func (c *uploadCache) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.chunks)
}
