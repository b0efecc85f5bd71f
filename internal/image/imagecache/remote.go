package imagecache

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"ramet/internal/image/builtin"
	"ramet/internal/storage/chunkstore"
	"ramet/internal/sys/errdefs"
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
	// Find returns fs.ErrNotExist for a file that the store lacks.
	Find(ctx context.Context, name string) (RemoteFile, error)
	// Download fills an empty file.
	Download(file RemoteFile, into *os.File) error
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

// Find implements Remote.
func (Standalone) Find(context.Context, string) (RemoteFile, error) {
	return RemoteFile{}, fs.ErrNotExist
}

// Download implements Remote.
func (Standalone) Download(RemoteFile, *os.File) error { return fs.ErrNotExist }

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
	for _, file := range needs {
		if err := c.upload(ctx, project, file); err != nil {
			return err
		}
	}
	return c.upload(ctx, project, image, needs...)
}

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
	file, err := os.Open(c.Path(name))
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if builtin.IsBuiltIn(name) {
		project = "" // A built-in image belongs to the operator, and all projects use it.
	}
	return c.config.Remote.Put(ctx, project, name, file, info.Size(), needs...)
}

// Fetch downloads an image that another node has shared, unless the image is on the disk.
func (c *Cache) Fetch(ctx context.Context, image string) error {
	pins := c.NewPinSet("")
	defer pins.Close()
	_, err := pins.Fetch(ctx, image)
	return err
}

// Fetch is Use, but it first downloads a missing image if another node has shared it.
func (p *PinSet) Fetch(ctx context.Context, image string) (isHere bool, err error) {
	if p.Use(image) {
		return true, nil
	}
	err = p.downloadImage(ctx, image)
	if errors.Is(err, errNotShared) {
		return false, nil
	}
	if errors.Is(err, syscall.ENOSPC) {
		return false, errdefs.New(errdefs.NoSpace, "the node's disk has no room for the image")
	}
	if err != nil {
		return false, err
	}
	return p.Use(image), nil
}

var errNotShared = errors.New("no node has shared the image")

func (p *PinSet) downloadImage(ctx context.Context, image string) error {
	head, err := p.cache.config.Remote.Find(ctx, image)
	if errors.Is(err, fs.ErrNotExist) {
		return errNotShared
	}
	if err != nil {
		return err
	}
	// The names are sorted, so a layer's data comes before its index. The image's own file is last, since it makes the image complete.
	for _, file := range append(head.Needs, image) {
		p.pin(file)
		_, err := p.cache.downloads.Do(ctx, "shared "+file, nil, func(ctx context.Context, _ func(int64)) (struct{}, error) {
			return struct{}{}, p.downloadFile(ctx, file)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *PinSet) downloadFile(ctx context.Context, name string) error {
	if p.cache.exists(name) {
		return nil
	}
	stored, err := p.cache.config.Remote.Find(ctx, name)
	if err != nil {
		return err
	}
	return p.writeFile(name, func(file *os.File) error { return p.cache.config.Remote.Download(stored, file) })
}
