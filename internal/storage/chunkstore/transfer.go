package chunkstore

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"syscall"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"ramet/internal/storage/snapshot"
	"ramet/internal/sys/errdefs"
)

// atOnce is how many chunks of one file are on their way.
const atOnce = 8

var codecs = sync.OnceValues(func() (*zstd.Encoder, *zstd.Decoder) {
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderCRC(false), zstd.WithWindowSize(mostChunk), zstd.WithEncoderConcurrency(2)) // The options are valid.
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxObject))
	return encoder, decoder
})

// Seal returns the object that holds a chunk's data under a name.
func (k *Key) Seal(name string, data []byte) []byte {
	encoder, _ := codecs()
	return seal(k.cipher, encoder.EncodeAll(data, nil), name)
}

// Send cuts a file, and has put name and store each chunk, several at a time.
func Send(ctx context.Context, file *os.File, size int64, put func(ctx context.Context, c *Chunk, data []byte) error) (chunks []*Chunk, err error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	err = cut(file, size, func(data []byte, runs []Run) error {
		c := &Chunk{Runs: runs}
		chunks = append(chunks, c)
		group.Go(func() error { return put(ctx, c, data) })
		return ctx.Err()
	})
	if failure := group.Wait(); failure != nil {
		return nil, failure
	}
	return chunks, err
}

// Store is a bucket with what its transfers need.
type Store struct {
	Bucket
	// Name is what callers know it as, such as "the archive".
	Name string
	// Life ends the transfers in progress.
	Life     context.Context
	DiskLeft func() int64
	Log      *slog.Logger
}

// Unreachable keeps the bucket's address and answers for the operator.
func (s *Store) Unreachable(err error) error {
	if s.Life.Err() != nil {
		return errdefs.New(errdefs.Stopping, "the server is stopping")
	} else if errors.Is(err, context.Canceled) {
		return err
	}
	s.Log.Error(s.Name+" failed", "error", err)
	return errdefs.New(errdefs.Unavailable, "%s does not answer as it should; the server's log says why, and nothing is lost", s.Name)
}

func (s *Store) read(ctx context.Context, k *Key, c *Chunk) ([]byte, error) {
	name := ObjectName(k.ID, c.ID)
	sealed, err := s.Get(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errdefs.New(errdefs.BadSnapshot, "%s lacks the snapshot's object %s", s.Name, name)
	} else if err != nil {
		return nil, s.Unreachable(err)
	}
	data, err := unseal(k.cipher, sealed, name)
	if _, decoder := codecs(); err == nil {
		data, err = decoder.DecodeAll(data, nil)
	}
	length := int64(0)
	for _, r := range c.Runs {
		length += min(r.Length, maxObject)
	}
	if err != nil || length != int64(len(data)) {
		return nil, errdefs.New(errdefs.BadSnapshot, "the snapshot's object %s is damaged in %s", name, s.Name)
	}
	return data, nil
}

// Each fetches chunks, in no order.
func (s *Store) Each(k *Key, chunks []*Chunk, use func(ctx context.Context, c *Chunk, data []byte) error) error {
	group, ctx := errgroup.WithContext(s.Life)
	group.SetLimit(atOnce)
	for _, c := range chunks {
		group.Go(func() error {
			if ctx.Err() != nil {
				return s.Unreachable(ctx.Err())
			}
			data, err := s.read(ctx, k, c)
			if err != nil {
				return err
			}
			return use(ctx, c, data)
		})
	}
	return group.Wait()
}

// Fill writes chunks to their places in a file.
func (s *Store) Fill(k *Key, chunks []*Chunk, file *os.File) error {
	return s.Each(k, chunks, func(_ context.Context, c *Chunk, data []byte) error {
		if s.DiskLeft() < int64(len(data)) {
			return syscall.ENOSPC
		}
		for _, r := range c.Runs {
			if _, err := file.WriteAt(data[:r.Length], r.Offset); err != nil {
				return err
			}
			data = data[r.Length:]
		}
		return nil
	})
}

// Refiller gives hollow snapshots their files back, and has them share those again. Its zero value is ready.
type Refiller struct {
	mu sync.Mutex
	// placed has the snapshot and the name of some files, by the hash of their chunks.
	placed map[[32]byte][2]string
}

// Note says where a file lies, and returns where one like it did.
func (r *Refiller) Note(keyID, name string, m Member) (other [2]string, known bool) {
	hash := m.Hash(keyID)
	r.mu.Lock()
	defer r.mu.Unlock()
	other, known = r.placed[hash]
	if r.placed == nil || len(r.placed) > 10000 {
		r.placed = make(map[[32]byte][2]string)
	}
	r.placed[hash] = [2]string{name, m.Name}
	return other, known
}

// Refill fetches one file of the snapshot that has a name.
func (r *Refiller) Refill(from *Store, k *Key, name string, stored *snapshot.Stored, m Member) error {
	if other, known := r.Note(k.ID, name, m); known && len(m.Chunks) > 0 && stored.Share(m.Name, other[0], other[1]) == nil {
		return nil
	}
	return stored.Refill(m.Name, func(file *os.File) error { return from.Fill(k, m.Chunks, file) })
}
