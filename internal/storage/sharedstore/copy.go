package sharedstore

import (
	"context"

	"ramet/internal/storage/chunkstore"
)

// CopyTo stores a file, and the files that it needs, in another store under that store's keys. No data touches the local disk.
// It does nothing if this store lacks the file, or if the other has it.
func (f ImageFiles) CopyTo(ctx context.Context, target *Store, name string) error {
	return f.files.store.copyTo(ctx, target, imagePrefix+name)
}

func (s *Store) copyTo(ctx context.Context, target *Store, name string) error {
	copied, err := target.config.Records.HoldManifests(ctx, []string{name})
	if err != nil || len(copied) > 0 {
		return err
	}
	manifest, err := s.summary(ctx, name)
	if err != nil {
		return err
	}
	for _, needed := range manifest.Needs {
		if err := s.copyTo(ctx, target, needed); err != nil {
			return err
		}
	}
	source, found, err := s.open(ctx, name)
	if err != nil || !found {
		return err
	}
	key, err := target.keyForUpload(ctx, source.key.Project)
	if err != nil {
		return err
	}
	// putChunk gives each chunk in the contents its new id.
	putAgain := func(ctx context.Context, chunk *chunkstore.Chunk, data []byte) error {
		return target.putChunk(ctx, key, chunk, data)
	}
	for _, file := range source.contents {
		if err := s.objects.ReadChunks(source.key, file.Chunks, putAgain); err != nil {
			return err
		}
	}
	return target.record(ctx, key, manifest, source.contents)
}
