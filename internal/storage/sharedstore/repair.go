package sharedstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"ramet/internal/image/imagecache"
	"ramet/internal/storage/chunkstore"
)

// parallelChecks is how many objects of one file are checked at a time.
const parallelChecks = 16

// Repair implements imagecache.Remote. An object keeps its name, so it is repaired for every manifest and every node that lists it.
func (f ImageFiles) Repair(ctx context.Context, name string, content io.ReaderAt, check imagecache.ObjectCheck) (repaired int, _ error) {
	store := f.files.store
	isHeld, err := f.Has(ctx, name)
	if err != nil || !isHeld {
		return 0, err
	}
	if err := store.checkOnce(ctx); err != nil {
		return 0, err
	}
	manifest, err := f.files.openManifest(ctx, name)
	if err != nil {
		return 0, err
	}
	var count atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelChecks)
	for _, chunk := range manifest.contents[0].Chunks {
		group.Go(func() error {
			isIntact, err := store.isIntact(ctx, manifest.key, chunk, check)
			if err != nil || isIntact {
				return err
			}
			if err := store.putAgain(ctx, manifest.key, chunk, content); err != nil {
				return err
			}
			count.Add(1)
			return nil
		})
	}
	err = group.Wait()
	return int(count.Load()), err
}

func (s *Store) isIntact(ctx context.Context, key *chunkstore.Key, chunk *chunkstore.Chunk, check imagecache.ObjectCheck) (bool, error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	name := chunkstore.ObjectName(key.ID, chunk.ID)
	if check == imagecache.CheckSizes {
		size, err := s.objects.Size(ctx, name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return false, s.objects.Unreachable(err)
		}
		// Another size is no proof of damage, since another version may compress differently.
		if err == nil && size == chunk.Bytes {
			return true, nil
		}
	}
	sealed, err := s.objects.Get(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, s.objects.Unreachable(err)
	}
	_, err = key.OpenChunk(chunk, sealed)
	return err == nil, nil
}

// putAgain stores only the data that the chunk's id stands for, so that damage on this disk cannot spread.
func (s *Store) putAgain(ctx context.Context, key *chunkstore.Key, chunk *chunkstore.Chunk, content io.ReaderAt) error {
	var data bytes.Buffer
	for _, run := range chunk.Runs {
		if _, err := data.ReadFrom(io.NewSectionReader(content, run.Offset, run.Length)); err != nil {
			return err
		}
	}
	name := chunkstore.ObjectName(key.ID, chunk.ID)
	id := key.IDOf(data.Bytes())
	if !bytes.Equal(id[:contentBytes], chunk.ID[:contentBytes]) {
		return fmt.Errorf("the object %s: %w", name, imagecache.ErrOtherData)
	}
	if err := s.objects.Put(ctx, name, key.Seal(name, data.Bytes())); err != nil {
		return s.objects.Unreachable(err)
	}
	return nil
}

// putCheckedChunk is putChunk, but it does not rely on an earlier object that the bucket has lost.
func (s *Store) putCheckedChunk(ctx context.Context, key *chunkstore.Key, chunk *chunkstore.Chunk, data []byte) error {
	isKnown, err := s.reserveChunk(ctx, key, chunk, data)
	if err != nil {
		return err
	}
	if isKnown {
		isIntact, err := s.isIntact(ctx, key, chunk, imagecache.CheckSizes)
		if err != nil || isIntact {
			return err
		}
	}
	return s.sealAndPut(ctx, key, chunk, data)
}
