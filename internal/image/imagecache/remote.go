package imagecache

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"ramet/internal/image/builtin"
	"ramet/internal/storage/chunkstore"
)

// Remote is the object store that has the files of images, through which the nodes of a fleet exchange them.
type Remote interface {
	// Access says how the fetcher reaches the store. Its Location is empty if there is no store.
	Access() chunkstore.Access
	// Has reports whether every other node can get a file.
	Has(ctx context.Context, name string) (bool, error)
	// Stored returns those of the names that the store has.
	Stored(ctx context.Context, names []string) ([]string, error)
	// Hold is Stored, and also keeps those files in the store for at least its grace period.
	Hold(ctx context.Context, names []string) ([]string, error)
	// Put stores a file together with the names of the files that it needs. It reads no content if the store has the name.
	Put(ctx context.Context, project, name string, content io.ReaderAt, size int64, needs ...string) error
	// Repair uploads again those objects of a stored file that are missing or damaged, and counts them.
	// It returns ErrOtherData if the content is not the one that Put was given.
	Repair(ctx context.Context, name string, content io.ReaderAt, check ObjectCheck) (repaired int, _ error)
	// Find returns fs.ErrNotExist for a file that the store lacks.
	Find(ctx context.Context, name string) (RemoteFile, error)
	// Download fills an empty file.
	Download(file RemoteFile, into *os.File) error
	// Reader downloads a file as it is read. It is not safe for concurrent use.
	Reader(file RemoteFile) io.ReaderAt
	// UpdatePrefetch changes an image's RemoteFile.Prefetch, if the store has the image.
	UpdatePrefetch(ctx context.Context, image string, update func(earlier []byte) []byte) error
}

// RemoteFile is a file in the store.
type RemoteFile struct {
	chunkstore.StoredFile
	// Needs has the names that Put was given.
	Needs []string
	// Prefetch is the encoded list of what an image's starts have read.
	Prefetch []byte
}

// Standalone is the Remote of a single machine without an object store. No other node lacks a file, and none has one to offer.
type Standalone struct{}

// Access implements Remote.
func (Standalone) Access() chunkstore.Access { return chunkstore.Access{} }

// Has implements Remote.
func (Standalone) Has(context.Context, string) (bool, error) { return true, nil }

// Stored implements Remote.
func (Standalone) Stored(context.Context, []string) ([]string, error) { return nil, nil }

// Hold implements Remote.
func (Standalone) Hold(context.Context, []string) ([]string, error) { return nil, nil }

// Put implements Remote.
func (Standalone) Put(context.Context, string, string, io.ReaderAt, int64, ...string) error {
	return nil
}

// Repair implements Remote.
func (Standalone) Repair(context.Context, string, io.ReaderAt, ObjectCheck) (int, error) {
	return 0, nil
}

// Find implements Remote.
func (Standalone) Find(context.Context, string) (RemoteFile, error) {
	return RemoteFile{}, fs.ErrNotExist
}

// Download implements Remote.
func (Standalone) Download(RemoteFile, *os.File) error { return fs.ErrNotExist }

// Reader implements Remote.
func (Standalone) Reader(RemoteFile) io.ReaderAt { return bytes.NewReader(nil) }

// UpdatePrefetch implements Remote.
func (Standalone) UpdatePrefetch(context.Context, string, func([]byte) []byte) error { return nil }

// Upload stores an image in the remote, unless the remote has it.
func (c *Cache) Upload(ctx context.Context, project, image string) error {
	isShared, err := c.config.Remote.Has(ctx, image)
	if err != nil || isShared {
		return err
	}
	pins := c.NewPinSet(project)
	defer pins.Close()
	pins.pin(image)
	needs, err := c.filesNeededBy(image)
	if err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelUploads)
	for _, file := range needs {
		group.Go(func() error { return c.upload(groupCtx, project, file) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if err := c.upload(ctx, project, image, needs...); err != nil {
		return err
	}
	c.fetcher.announce(project, image, nil)
	return nil
}

// parallelUploads is how many of an image's files are uploaded at a time.
const parallelUploads = 4

func (c *Cache) filesNeededBy(image string) ([]string, error) {
	if builtin.IsBuiltIn(image) {
		return nil, nil
	}
	parts, err := builtin.PartsOf(c.Path(image))
	if err != nil {
		return nil, err
	}
	files := parts.Files(image)
	for _, name := range parts.Layers {
		files = append(files, name+builtin.IndexExtension)
	}
	return append(files, strings.TrimSuffix(image, builtin.Extension)+builtin.PartsExtension), nil
}

func (c *Cache) upload(ctx context.Context, project, name string, needs ...string) error {
	if builtin.IsBuiltIn(name) {
		project = "" // A built-in image belongs to the operator, and all projects use it.
	}
	if filepath.Ext(name) == builtin.DataExtension {
		return c.uploadData(ctx, project, withoutExtension(name))
	}
	file, err := os.Open(c.Path(name))
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return c.config.Remote.Put(ctx, project, name, file, info.Size(), needs...)
}

// uploadData stores a layer's data as the plain file that every version of Ramet reads, whatever its form on this disk.
func (c *Cache) uploadData(ctx context.Context, project, layer string) error {
	data, err := c.OpenData(layer)
	if err != nil {
		return err
	}
	defer data.Close()
	return c.config.Remote.Put(ctx, project, layer+builtin.DataExtension, data, data.Size())
}
