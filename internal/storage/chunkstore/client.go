package chunkstore

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"syscall"

	"golang.org/x/sync/errgroup"

	"ramet/internal/sys/errdefs"
)

// parallelChunks is how many chunks of one file are transferred at a time. That fills a link of 1 Gbit/s and 10 ms.
const parallelChunks = 16

// ChunkFunc does something with one chunk and its data. It is called concurrently for several chunks.
type ChunkFunc func(ctx context.Context, chunk *Chunk, data []byte) error

// Upload cuts a file into chunks, and has put store each. put must set the chunk's ID and Bytes.
func Upload(ctx context.Context, content io.ReaderAt, size int64, put ChunkFunc) ([]*Chunk, error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelChunks)
	var chunks []*Chunk
	cutErr := cut(content, size, func(data []byte, runs []Run) error {
		chunk := &Chunk{Runs: runs}
		chunks = append(chunks, chunk)
		group.Go(func() error { return put(ctx, chunk, data) })
		return ctx.Err()
	})
	// A failed put also ends the cutting, so its error is the cause.
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if cutErr != nil {
		return nil, cutErr
	}
	return chunks, nil
}

// Client reads chunks from an object store, and turns the store's failures into errors that a caller of the API may see.
type Client struct {
	ObjectStore
	// Name is what messages call the store, such as "the archive".
	Name string
	// Lifetime ends when the server stops, which cancels the downloads in progress.
	Lifetime context.Context
	// DiskLeft returns how many more bytes downloads may write to the host's disk.
	DiskLeft func() int64
	Log      *slog.Logger
}

// Unreachable logs a failure of the object store, and returns an error that hides the store's address and answer.
func (c *Client) Unreachable(err error) error {
	if c.Lifetime.Err() != nil {
		return errdefs.New(errdefs.Stopping, "the server is stopping")
	}
	if errors.Is(err, context.Canceled) {
		return err
	}
	c.Log.Error(c.Name+" failed", "error", err)
	return errdefs.New(errdefs.Unavailable, "%s does not answer as it should; the server's log says why, and nothing is lost", c.Name)
}

// ReadChunks downloads chunks, and gives each to use, in no particular order.
// It returns an errdefs.BadSnapshot error if an object is missing or damaged.
func (c *Client) ReadChunks(key *Key, chunks []*Chunk, use ChunkFunc) error {
	group, ctx := errgroup.WithContext(c.Lifetime)
	group.SetLimit(parallelChunks)
	for _, chunk := range chunks {
		group.Go(func() error {
			if ctx.Err() != nil {
				return c.Unreachable(ctx.Err())
			}
			data, err := c.readChunk(ctx, key, chunk)
			if err != nil {
				return err
			}
			return use(ctx, chunk, data)
		})
	}
	return group.Wait()
}

func (c *Client) readChunk(ctx context.Context, key *Key, chunk *Chunk) ([]byte, error) {
	name := ObjectName(key.ID, chunk.ID)
	sealed, err := c.Get(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errdefs.New(errdefs.BadSnapshot, "%s lacks the object %s", c.Name, name)
	}
	if err != nil {
		return nil, c.Unreachable(err)
	}
	data, err := key.OpenChunk(chunk, sealed)
	if err != nil {
		return nil, errdefs.New(errdefs.BadSnapshot, "the object %s is damaged in %s", name, c.Name)
	}
	return data, nil
}

// Download writes chunks to their places in a file. It returns ENOSPC once DiskLeft allows no more.
func (c *Client) Download(key *Key, chunks []*Chunk, file *os.File) error {
	write := func(data []byte, offset int64) error {
		_, err := file.WriteAt(data, offset)
		return err
	}
	return c.ReadChunks(key, chunks, func(_ context.Context, chunk *Chunk, data []byte) error {
		if c.DiskLeft() < int64(len(data)) {
			return syscall.ENOSPC
		}
		return chunk.EachRun(data, write)
	})
}
