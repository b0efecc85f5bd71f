package imagecache

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"ramet/internal/image/builtin"
	"ramet/internal/sys/errdefs"
)

// Remote is the store through which the nodes of a fleet exchange the files of images.
type Remote interface {
	// Has reports whether every other node can get a file.
	Has(ctx context.Context, name string) (bool, error)
	// Put stores a file together with the names of the files that it needs. An existing file stays as it is.
	Put(ctx context.Context, project, name string, file *os.File, needs ...string) error
	// Needs and Get return fs.ErrNotExist for a file that the store lacks.
	Needs(ctx context.Context, name string) ([]string, error)
	Get(ctx context.Context, name string, into *os.File) error
}

// Standalone is the Remote of a single machine. No other node lacks a file, and none has one to offer.
type Standalone struct{}

// Has implements Remote.
func (Standalone) Has(context.Context, string) (bool, error) { return true, nil }

// Put implements Remote.
func (Standalone) Put(context.Context, string, string, *os.File, ...string) error { return nil }

// Needs implements Remote.
func (Standalone) Needs(context.Context, string) ([]string, error) { return nil, fs.ErrNotExist }

// Get implements Remote.
func (Standalone) Get(context.Context, string, *os.File) error { return fs.ErrNotExist }

// Share returns once every node can fetch an image.
func (c *Cache) Share(ctx context.Context, project, image string) error {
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
	if builtin.IsBuiltIn(name) {
		project = "" // A built-in image belongs to the operator, and all projects use it.
	}
	return c.config.Remote.Put(ctx, project, name, file, needs...)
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
	needs, err := p.cache.config.Remote.Needs(ctx, image)
	if errors.Is(err, fs.ErrNotExist) {
		return errNotShared
	}
	if err != nil {
		return err
	}
	// The names are sorted, so a layer's data comes before its index. The image's own file is last, since it makes the image complete.
	for _, file := range append(needs, image) {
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
	return p.writeFile(name, func(file *os.File) error { return p.cache.config.Remote.Get(ctx, name, file) })
}
