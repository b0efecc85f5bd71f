package sharedstore

import (
	"context"
	"io"
	"os"
	"strings"

	"ramet/internal/image/imagecache"
	"ramet/internal/storage/chunkstore"
)

// ImageFiles is the files of the images in the bucket. It implements imagecache.Remote.
type ImageFiles struct{ files Files }

// Images returns the files of the images.
func (s *Store) Images() ImageFiles { return ImageFiles{Files{store: s, prefix: imagePrefix}} }

// Access implements imagecache.Remote.
func (f ImageFiles) Access() chunkstore.Access {
	config := f.files.store.config
	return chunkstore.Access{Location: config.Location, S3: config.S3, SealingKey: chunkstore.SealingKey(config.MasterKey)}
}

// Has implements imagecache.Remote.
func (f ImageFiles) Has(ctx context.Context, name string) (bool, error) {
	return f.files.Has(ctx, name)
}

// Hold implements imagecache.Remote.
func (f ImageFiles) Hold(ctx context.Context, names []string) ([]string, error) {
	found, err := f.files.store.config.Records.HoldManifests(ctx, withImagePrefix(names))
	return withoutImagePrefix(found), err
}

// Stored implements imagecache.Remote.
func (f ImageFiles) Stored(ctx context.Context, names []string) ([]string, error) {
	found, err := f.files.store.config.Records.FindManifests(ctx, withImagePrefix(names))
	return withoutImagePrefix(found), err
}

func withImagePrefix(names []string) []string {
	var manifests []string
	for _, name := range names {
		manifests = append(manifests, imagePrefix+name)
	}
	return manifests
}

func withoutImagePrefix(manifests []string) []string {
	var names []string
	for _, manifest := range manifests {
		names = append(names, strings.TrimPrefix(manifest, imagePrefix))
	}
	return names
}

// Put implements imagecache.Remote.
func (f ImageFiles) Put(ctx context.Context, project, name string, content io.ReaderAt, size int64, needs ...string) error {
	upload := func(ctx context.Context, key *chunkstore.Key) (chunkstore.Contents, error) {
		chunks, err := chunkstore.Upload(ctx, content, size, func(ctx context.Context, chunk *chunkstore.Chunk, data []byte) error {
			return f.files.store.putCheckedChunk(ctx, key, chunk, data)
		})
		return chunkstore.Contents{{Name: singleFileName, Chunks: chunks}}, err
	}
	return f.files.put(ctx, project, name, size, upload, needs)
}

// Find implements imagecache.Remote.
func (f ImageFiles) Find(ctx context.Context, name string) (imagecache.RemoteFile, error) {
	manifest, err := f.files.openManifest(ctx, name)
	if err != nil {
		return imagecache.RemoteFile{}, err
	}
	return imagecache.RemoteFile{
		StoredFile: chunkstore.StoredFile{Key: manifest.key, Size: manifest.details.Size, Chunks: manifest.contents[0].Chunks},
		Needs:      withoutImagePrefix(manifest.needs),
		Prefetch:   manifest.details.Prefetch,
	}, nil
}

// Download implements imagecache.Remote.
func (f ImageFiles) Download(file imagecache.RemoteFile, into *os.File) error {
	if err := into.Truncate(file.Size); err != nil {
		return err
	}
	return f.files.store.objects.Download(file.Key, file.Chunks, into)
}

// Reader implements imagecache.Remote.
func (f ImageFiles) Reader(file imagecache.RemoteFile) io.ReaderAt {
	return io.NewSectionReader(&chunkReader{objects: f.files.store.objects, key: file.Key, chunks: file.Chunks}, 0, file.Size)
}

// UpdatePrefetch implements imagecache.Remote. Of two nodes that update one list at the same moment, the later one counts.
func (f ImageFiles) UpdatePrefetch(ctx context.Context, image string, update func(earlier []byte) []byte) error {
	store := f.files.store
	manifest, err := store.summary(ctx, imagePrefix+image)
	if err != nil || !manifest.exists() {
		return err
	}
	details := manifest.Details
	details.Prefetch = update(details.Prefetch)
	if string(details.Prefetch) == string(manifest.Details.Prefetch) || details.Version > newestDetailsVersion {
		return nil
	}
	return store.config.Records.SetDetails(ctx, manifest.Name, details)
}
