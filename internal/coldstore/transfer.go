package coldstore

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"sync"
	"syscall"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"ramet/internal/fault"
	"ramet/internal/snapshot"
)

// atOnce is how many chunks of one file are on their way.
const atOnce = 8

var codecs = sync.OnceValues(func() (*zstd.Encoder, *zstd.Decoder) {
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderCRC(false), zstd.WithWindowSize(mostChunk), zstd.WithEncoderConcurrency(2)) // The options are valid.
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxObject))
	return encoder, decoder
})

// unreachable keeps the bucket's address and answers for the operator.
func (a *Archive) unreachable(err error) error {
	if a.ctx.Err() != nil {
		return fault.New(fault.Stopping, "the server is stopping")
	} else if errors.Is(err, context.Canceled) {
		return err
	}
	a.config.Log.Error("the archive failed", "error", err)
	return fault.New(fault.Unavailable, "the archive does not answer as it should; the server's log says why, and nothing is lost")
}

// putChunk asks the bucket itself whether it has the chunk, since the snapshot's files are about to go.
func (a *Archive) putChunk(ctx context.Context, k *key, c *chunk, data []byte) (err error) {
	c.id = k.idOf(data)
	name := objectName(k.ID, c.id)
	var sealed []byte
	if c.bytes, err = a.bucket.size(ctx, name); errors.Is(err, fs.ErrNotExist) {
		encoder, _ := codecs()
		sealed = seal(k.cipher, encoder.EncodeAll(data, nil), name)
		c.bytes = int64(len(sealed))
	} else if err != nil {
		return a.unreachable(err)
	}
	if err := a.config.Store.PutObjects(ctx, Object{Name: name, Bytes: c.bytes}); err != nil || sealed == nil {
		return err
	} else if err := a.bucket.put(ctx, name, sealed); err != nil {
		return a.unreachable(err)
	}
	return nil
}

func (a *Archive) getChunk(ctx context.Context, k *key, c *chunk) ([]byte, error) {
	name := objectName(k.ID, c.id)
	sealed, err := a.bucket.get(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New(fault.BadSnapshot, "the archive lacks the snapshot's object %s", name)
	} else if err != nil {
		return nil, a.unreachable(err)
	}
	data, err := unseal(k.cipher, sealed, name)
	if _, decoder := codecs(); err == nil {
		data, err = decoder.DecodeAll(data, nil)
	}
	length := int64(0)
	for _, r := range c.runs {
		length += min(r.Length, maxObject)
	}
	if err != nil || length != int64(len(data)) {
		return nil, fault.New(fault.BadSnapshot, "the snapshot's object %s is damaged in the archive", name)
	}
	return data, nil
}

func (a *Archive) putFile(ctx context.Context, k *key, file *os.File, size int64) (chunks []*chunk, err error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	err = cut(file, size, func(data []byte, runs []run) error {
		c := &chunk{runs: runs}
		chunks = append(chunks, c)
		group.Go(func() error { return a.putChunk(ctx, k, c, data) })
		return ctx.Err()
	})
	if failure := group.Wait(); failure != nil {
		return nil, failure
	}
	return chunks, err
}

// eachChunk fetches them, in no order.
func (a *Archive) eachChunk(k *key, chunks []*chunk, use func(ctx context.Context, c *chunk, data []byte) error) error {
	group, ctx := errgroup.WithContext(a.ctx)
	group.SetLimit(atOnce)
	for _, c := range chunks {
		group.Go(func() error {
			if ctx.Err() != nil {
				return a.unreachable(ctx.Err())
			}
			data, err := a.getChunk(ctx, k, c)
			if err != nil {
				return err
			}
			return use(ctx, c, data)
		})
	}
	return group.Wait()
}

func (a *Archive) stored(name string) (*snapshot.Stored, error) {
	return a.config.Shelf.Get(name, new(json.RawMessage))
}

// fetch needs the snapshot's lock. If it fails, the snapshot stays archived.
func (a *Archive) fetch(entry Entry) error {
	if a.bucket == nil {
		return fault.New(fault.Conflict, "the snapshot is in an archive, and this server was started without --archive")
	}
	k, _, keyErr := a.keys.find(entry.KeyID)
	all, contentsErr := decodeContents(entry.Contents)
	stored, storedErr := a.stored(entry.Snapshot)
	if err := errors.Join(keyErr, contentsErr, storedErr); err != nil {
		return err
	}
	for _, m := range all {
		if err := a.fetchFile(k, entry.Snapshot, stored, m); errors.Is(err, syscall.ENOSPC) {
			return errors.Join(fault.New(fault.NoSpace, "the host's disk has no room to fetch the snapshot from the archive"), stored.Hollow())
		} else if err != nil {
			return errors.Join(err, stored.Hollow())
		}
	}
	return a.config.Store.DeleteArchived(context.Background(), entry.Snapshot)
}

func (a *Archive) fetchFile(k *key, name string, stored *snapshot.Stored, m member) error {
	hash := sha256.Sum256(m.appendChunks([]byte(k.ID)))
	a.mu.Lock()
	other, known := a.fetched[hash]
	if len(a.fetched) > 10000 {
		clear(a.fetched)
	}
	a.fetched[hash] = [2]string{name, m.name}
	a.mu.Unlock()
	if known && len(m.chunks) > 0 && stored.Share(m.name, other[0], other[1]) == nil {
		return nil
	}
	return stored.Refill(m.name, func(file *os.File) error {
		return a.eachChunk(k, m.chunks, func(_ context.Context, c *chunk, data []byte) error {
			if a.config.DiskLeft() < int64(len(data)) {
				return syscall.ENOSPC
			}
			for _, r := range c.runs {
				if _, err := file.WriteAt(data[:r.Length], r.Offset); err != nil {
					return err
				}
				data = data[r.Length:]
			}
			return nil
		})
	})
}
